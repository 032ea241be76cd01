//! Backends on threads of the test.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use socket2::SockRef;

pub struct Backend {
    pub address: SocketAddr,
    listener: TcpListener,
    thread: JoinHandle<()>,
    accepted: Arc<Mutex<Vec<Arc<TcpStream>>>>,
}

impl Backend {
    pub fn at(
        address: impl ToSocketAddrs,
        serve: impl Fn(&TcpStream) -> io::Result<()> + Clone + Send + 'static,
    ) -> Self {
        let (listener, accepted) =
            (TcpListener::bind(address).unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let (incoming, record) = (listener.try_clone().unwrap(), accepted.clone());
        let thread = thread::spawn(move || {
            for socket in incoming.incoming().map_while(Result::ok).map(Arc::new) {
                let (serve, mut record) = (serve.clone(), record.lock().unwrap());
                record.retain(|each| Arc::strong_count(each) > 1);
                record.push(socket.clone());
                thread::spawn(move || serve(&socket).and(socket.shutdown(Shutdown::Both)));
            }
        });
        Self { address: listener.local_addr().unwrap(), listener, thread, accepted }
    }

    /// Closes its port and cuts its connections.
    pub fn kill(self) {
        SockRef::from(&self.listener).shutdown(Shutdown::Both).unwrap();
        self.thread.join().unwrap();
        for socket in self.accepted.lock().unwrap().iter() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

pub fn backend(
    serve: impl Fn(&TcpStream) -> io::Result<()> + Clone + Send + 'static,
) -> SocketAddr {
    Backend::at("127.0.0.1:0", serve).address
}

pub fn greet_and_echo<S: Read + Write + Copy>(letter: char, mut socket: S) -> io::Result<()> {
    write!(socket, "{letter}")?;
    io::copy(&mut { socket }, &mut socket).map(drop)
}

/// Sends its letter, and then echoes.
pub fn named(letter: char) -> SocketAddr {
    backend(move |socket| greet_and_echo(letter, socket))
}

/// Also echoes a PROXY header.
pub fn echoing() -> SocketAddr {
    backend(|mut socket| io::copy(&mut { socket }, &mut socket).map(drop))
}

/// Sends `greeting`, and answers the first byte with a reset.
pub fn resetting(greeting: &'static [u8]) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut socket in listener.incoming().map(Result::unwrap) {
            socket.write_all(greeting).and_then(|()| socket.peek(&mut [0])).unwrap();
        }
    });
    address
}

/// A loopback address that no other test uses, so that its ports stay free.
pub fn private_host() -> String {
    use std::sync::atomic::{AtomicU8, Ordering};
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    format!("127.{}.{low}.{}", high | 128, NEXT.fetch_add(1, Ordering::Relaxed))
}
