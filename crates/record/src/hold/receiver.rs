//! The socket over which processes hand in their tables.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sockopt};

use crate::hold_table::HoldTable;
use crate::probe::{Body, Message, Probe};

/// Anyone on the machine can connect, and then say nothing.
const MAX_SILENT: usize = 256;
const MAX_ACCEPTS: usize = 4096;
/// The most descriptors that one message can carry. With less room, some would stay open unseen.
const MAX_FILES: usize = 253;

pub struct TableReceiver {
    listener: UnixListener,
    silent: Vec<UnixStream>,
}

impl TableReceiver {
    pub fn listen(name: &str) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, silent: Vec::new() })
    }

    pub fn drain(&mut self, probe: &Probe, messages: &mut Vec<Message>) {
        let links = std::mem::take(&mut self.silent).into_iter();
        for link in links.chain(self.listener.incoming().map_while(Result::ok).take(MAX_ACCEPTS)) {
            match receive(&link) {
                Ok(Some((pid, table))) => messages.push(Message {
                    time: probe.time_of(table.created).min(probe.now()),
                    body: Body::HoldTable(pid, table),
                }),
                Err(Errno::EAGAIN) => self.silent.push(link),
                _ => {}
            }
        }
        self.silent.drain(..self.silent.len().saturating_sub(MAX_SILENT));
    }
}

fn receive(link: &UnixStream) -> nix::Result<Option<(u32, HoldTable)>> {
    let (mut byte, mut control) = ([0], nix::cmsg_space!([RawFd; MAX_FILES]));
    let (mut parts, flags) =
        ([IoSliceMut::new(&mut byte)], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC);
    let mut files = Vec::new();
    for part in recvmsg::<()>(link.as_raw_fd(), &mut parts, Some(&mut control), flags)?.cmsgs()? {
        if let ControlMessageOwned::ScmRights(descriptors) = part {
            // SAFETY: the kernel has just opened them for this process, and nothing else has them.
            files.extend(descriptors.into_iter().map(|it| unsafe { File::from_raw_fd(it) }));
        }
    }
    let pid = getsockopt(link, sockopt::PeerCredentials)?.pid() as u32;
    Ok(files.pop().and_then(HoldTable::new).map(|table| (pid, table)))
}
