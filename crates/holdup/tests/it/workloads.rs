//! Builds the programs in `workloads/` as distributions do: optimised, without frame pointers.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../workloads").join(name)
}

pub fn workload(file: &str) -> String {
    build(file, &[])
}

/// One in `workloads/crates`, which cargo has built as an example.
pub fn example(name: &str) -> String {
    let program = Path::new(crate::support::HOLDUP).with_file_name("examples").join(name);
    assert!(
        program.exists(),
        "THIS TEST CANNOT RUN before `cargo build --examples`. Use `make test`."
    );
    program.to_str().unwrap().into()
}

pub fn build(file: &str, flags: &[&str]) -> String {
    let (name, language) = file.split_once('.').unwrap();
    let mut hasher = DefaultHasher::new();
    (
        file,
        flags,
        [file, "truth.h", "sockets.h", "crates/contend.rs"]
            .map(|it| std::fs::read(source(it)).unwrap()),
    )
        .hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{:x}", hasher.finish()));
    let program = folder.join(name);
    let _turn = crate::support::MACHINE.lock();
    if !program.exists() {
        std::fs::create_dir_all(&folder).unwrap();
        let c_flags =
            ["-O2", "-g", "-fomit-frame-pointer", "-D_GNU_SOURCE", "-pthread", "-Wall", "-Werror"];
        // Under sudo it is not on the path.
        let rustc = Path::new(env!("CARGO")).with_file_name("rustc");
        let (compiler, usual) = match language {
            "c" if flags.contains(&"-DMUSL") => ("musl-gcc", &c_flags[..]),
            "c" => ("gcc", &c_flags[..]),
            "cpp" => ("g++", &c_flags[..]),
            _ => (rustc.to_str().unwrap(), &["-O", "-g", "--edition=2024"][..]),
        };
        let mut command = Command::new(compiler);
        command.args(usual).arg(source(file)).args(flags).arg("-o").arg(&program);
        assert!(command.status().unwrap().success(), "{command:?} failed");
    }
    program.to_str().unwrap().into()
}
