use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=bpf");
    let skeleton = PathBuf::from(std::env::var("OUT_DIR")?).join("recorder.skel.rs");
    libbpf_cargo::SkeletonBuilder::new()
        .source("bpf/recorder.bpf.c")
        // clang's default instruction set changes between releases; v3 runs on Linux 6.1.
        .clang_args(["-mcpu=v3", "-Wall", "-Werror"])
        .build_and_generate(skeleton)
        .map_err(|error| {
            format!("{error:#}\nBuilding holdup needs clang: `make deps` installs it.")
        })?;
    Ok(())
}
