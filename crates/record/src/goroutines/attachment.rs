//! Puts the hooks into one Go process. That and taking them out are slow, so each has a thread.

use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result};
use holdup_stacks::Module;
use holdup_stacks::go::{self, Hook, Sleeper, Tier};
use libbpf_rs::libbpf_sys::{BPF_PERF_EVENT, bpf_link_create, bpf_link_create_opts};
use perf_event::events::Software;
use perf_event::{Builder, Counter};

use crate::probe::goroutine_cookie;

const UPROBE_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";

/// The kernel takes the hook out as this closes, however the recorder ends.
pub struct Link {
    pub tier: Tier,
    _link: OwnedFd,
    _event: Counter,
}

/// A Go program, as one process has it.
#[derive(Clone)]
pub struct Program {
    pub pid: u32,
    pub module: Arc<Module>,
    pub bias: u64,
    pub hooks: Arc<[Hook]>,
}

pub struct Attachment {
    pub links: Vec<Link>,
    /// `None` if the process cannot be read.
    pub sleepers: Option<Vec<Sleeper>>,
}

pub fn attach(it: &Program, bpf: &OwnedFd) -> Result<Attachment> {
    let uprobe = fs::read_to_string(UPROBE_TYPE).context("it has no uprobes")?.trim().parse()?;
    let link = |(number, hook): (usize, &Hook)| {
        let (path, offset) = it.module.place_in_file(hook.call).context("its file has changed")?;
        // The crate's `UProbe` is no `Event`.
        let (path, mut builder) =
            (CString::new(path.into_os_string().into_vec())?, Builder::new(Software::DUMMY));
        let attributes = builder.attrs_mut();
        (attributes.type_, attributes.config) = (uprobe, 0);
        (attributes.uprobe_path, attributes.probe_offset) = (path.as_ptr() as u64, offset);
        let event = builder.observe_pid(it.pid as i32).any_cpu().enabled(true).build()?;
        let link = join(bpf, &event, goroutine_cookie(number, hook))?;
        Ok(Link { tier: hook.tier, _link: link, _event: event })
    };
    let links = it.hooks.iter().enumerate().map(link).collect::<Result<_>>()?;
    Ok(Attachment { links, sleepers: go::sleepers(it.pid, (&it.module, it.bias), &it.hooks) })
}

/// Each waits for the kernel for a while, which they can do together.
pub fn detach(links: impl Iterator<Item = Link>) {
    for link in links {
        // Without a thread, it is dropped here.
        let _ = std::thread::Builder::new().spawn(move || drop(link));
    }
}

fn join(program: &OwnedFd, event: &Counter, cookie: u64) -> io::Result<OwnedFd> {
    let mut options =
        bpf_link_create_opts { sz: size_of::<bpf_link_create_opts>() as _, ..Default::default() };
    options.__bindgen_anon_1.perf_event.bpf_cookie = cookie;
    // SAFETY: both descriptors are open, and the options have no pointers.
    match unsafe {
        bpf_link_create(program.as_raw_fd(), event.as_raw_fd(), BPF_PERF_EVENT, &options)
    } {
        // SAFETY: it is a new descriptor, which nothing else has.
        link @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(link) }),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
