//! Asks the kernel which OS user is at the other end of a loopback connection.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use bytes::BufMut;
use nix::libc::{AF_INET, AF_INET6, IPPROTO_TCP, NLM_F_REQUEST};
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};
use nix::unistd::{Uid, geteuid};

/// From sock_diag(7): the type of the request and of its answer, and their layouts.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: u32 = 72;
const TYPE_AT: usize = 4;
const STATE_AT: usize = 17;
const UID_AT: usize = 80;
const INODE_AT: usize = 84;
const TCP_LISTEN: u8 = 10;

/// Whether the client's socket belongs to this process's user, or to root, who could read everything anyway.
pub fn is_own_user(client: SocketAddr, server: SocketAddr) -> io::Result<bool> {
    Ok(owner(client, server)?.is_some_and(|owner| owner == geteuid() || owner.is_root()))
}

/// Returns the owner of the client's socket, or `None` if the socket is not on this host or has been closed. Reading
/// /proc/net/tcp would take a hundred times longer.
fn owner(client: SocketAddr, server: SocketAddr) -> io::Result<Option<Uid>> {
    let addresses = [client, server].map(|it| it.ip().to_canonical());
    let mut request = Vec::new();
    request.put_u32_ne(REQUEST_BYTES);
    request.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    request.put_u16_ne(NLM_F_REQUEST as u16);
    request.put_u64_ne(0);
    let family = if addresses[0].is_ipv4() { AF_INET } else { AF_INET6 };
    request.extend([family as u8, IPPROTO_TCP as u8, 0, 0]);
    let (any_state, any_interface, no_cookie) = (u32::MAX, 0, u64::MAX);
    request.put_u32_ne(any_state);
    request.put_u16(client.port());
    request.put_u16(server.port());
    for address in addresses {
        match address {
            IpAddr::V4(address) => request.extend(address.octets().into_iter().chain([0; 12])),
            IpAddr::V6(address) => request.extend(address.octets()),
        }
    }
    request.put_u32_ne(any_interface);
    request.put_u64_ne(no_cookie);

    let protocol = SockProtocol::NetlinkSockDiag;
    let kernel = socket(AddressFamily::Netlink, SockType::Datagram, SockFlag::SOCK_CLOEXEC, protocol)?;
    let mut answer = [0; 512];
    // The kernel answers within this call.
    send(kernel.as_raw_fd(), &request, MsgFlags::empty())?;
    recv(kernel.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
    let number = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| answer[at + byte]));
    // A socket that nobody holds any longer is said to be root's, and has no inode.
    let is_held = answer[TYPE_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes())
        && answer[STATE_AT] != TCP_LISTEN
        && number(INODE_AT) != 0;
    Ok(is_held.then(|| Uid::from_raw(number(UID_AT))))
}
