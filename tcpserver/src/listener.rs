//! Opens one listening socket for each worker, on the same address.

use std::io;
use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

pub(crate) fn listen(address: SocketAddr, count: usize) -> io::Result<Vec<TcpListener>> {
    // Binding alone first settles port 0, and fails if another server is there. With SO_REUSEPORT
    // the two would silently share the clients.
    let address = TcpListener::from(bind(address, false)?).local_addr()?;
    let open = |_| {
        let socket = bind(address, true)?;
        // Accepted sockets inherit this, which saves a system call on each.
        socket.set_tcp_nodelay(true)?;
        socket.set_nonblocking(true)?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    (0..count).map(open).collect()
}

fn bind(address: SocketAddr, shares_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shares_port)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
