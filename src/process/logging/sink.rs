//! Where log lines go. Each of these may block, so only an outlet's thread calls them.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::net::{TcpStream, ToSocketAddrs, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::PathBuf;

use crate::config::{LogLevel, Syslog, SyslogAddress};

/// A destination of the log.
pub trait Sink: Send + 'static {
    /// Runs once, before any line. A failure will show again at the first line.
    fn prepare(&mut self) {}

    /// An error's text begins with the name of the destination.
    fn write(&mut self, level: LogLevel, line: &str) -> io::Result<()>;
}

impl Sink for io::Stderr {
    fn write(&mut self, _: LogLevel, line: &str) -> io::Result<()> {
        self.write_all(line.as_bytes()).map_err(|error| named("standard error", error))
    }
}

/// A file that is opened again whenever its path leads somewhere else, as after logrotate.
pub struct LogFile {
    path: PathBuf,
    file: Option<File>,
}

impl LogFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }

    fn current(&mut self) -> io::Result<&File> {
        let identity =
            |metadata: io::Result<fs::Metadata>| metadata.ok().map(|file| (file.dev(), file.ino()));
        let file = match self.file.take() {
            Some(file) if identity(file.metadata()) == identity(self.path.metadata()) => file,
            // A user who may not create the new file still has the moved one.
            Some(moved) => self.open().unwrap_or(moved),
            None => self.open()?,
        };
        Ok(self.file.insert(file))
    }

    fn open(&self) -> io::Result<File> {
        fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
        OpenOptions::new().append(true).create(true).mode(0o640).custom_flags(libc::O_NOCTTY).open(&self.path)
    }
}

impl Sink for LogFile {
    fn prepare(&mut self) {
        self.file = self.open().ok();
    }

    fn write(&mut self, _: LogLevel, line: &str) -> io::Result<()> {
        let written = self.current().and_then(|mut file| file.write_all(line.as_bytes()));
        written.map_err(|error| named(self.path.display(), error))
    }
}

/// A syslog daemon, which is connected to again whenever a line cannot be sent.
pub struct SyslogSink {
    syslog: Syslog,
    /// A connected socket of any kind.
    socket: Option<File>,
}

impl SyslogSink {
    pub fn new(syslog: Syslog) -> Self {
        Self { syslog, socket: None }
    }

    fn connect(&self) -> io::Result<OwnedFd> {
        match &self.syslog.address {
            SyslogAddress::Unix(path) => {
                let socket = UnixDatagram::unbound()?;
                socket
                    .connect(path)
                    .map(|()| socket.into())
                    .or_else(|_| Ok(UnixStream::connect(path)?.into()))
            }
            SyslogAddress::Tcp(address) => Ok(TcpStream::connect(address)?.into()),
            SyslogAddress::Udp(address) => {
                let address = address.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
                let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
                socket.connect(address).map(|()| socket.into())
            }
        }
    }
}

impl Sink for SyslogSink {
    fn write(&mut self, level: LogLevel, line: &str) -> io::Result<()> {
        let severity = match level {
            LogLevel::Critical => 2,
            LogLevel::Error => 3,
            LogLevel::Warning => 4,
            LogLevel::Info => 6,
            _ => 7,
        };
        let packet = format!("<{}>{line}", self.syslog.facility * 8 + severity);
        let send = |mut socket: File| socket.write_all(packet.as_bytes()).map(|()| socket);
        // The old socket is dead if the syslog daemon has restarted.
        let sent = (self.socket.take().and_then(|socket| send(socket).ok()))
            .map_or_else(|| send(self.connect()?.into()), Ok);
        self.socket = Some(sent.map_err(|error| named("syslog", error))?);
        Ok(())
    }
}

fn named(name: impl std::fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{name}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_or_truncated_file_is_followed() {
        let dir = tempfile::tempdir().unwrap();
        let (path, moved) = (dir.path().join("salt/syndic"), dir.path().join("syndic.1"));
        let mut file = LogFile::new(path.clone());
        file.write(LogLevel::Info, "one\n").unwrap();
        fs::rename(&path, &moved).unwrap();
        file.write(LogLevel::Info, "two\n").unwrap();
        assert_eq!([fs::read(&moved).unwrap(), fs::read(&path).unwrap()], [b"one\n", b"two\n"]);
        fs::write(&path, "").unwrap();
        file.write(LogLevel::Info, "three\n").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"three\n");
    }

    #[test]
    fn syslog_gets_the_priority_and_is_found_again_after_a_restart() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let mut sink = SyslogSink::new(Syslog { address: SyslogAddress::Unix(path.clone()), facility: 3 });
        for _ in 0..2 {
            let daemon = UnixDatagram::bind(&path).unwrap();
            sink.write(LogLevel::Error, "hello\n").unwrap();
            let mut packet = [0; 64];
            let length = daemon.recv(&mut packet).unwrap();
            assert_eq!(&packet[..length], b"<27>hello\n");
            daemon.shutdown(std::net::Shutdown::Both).unwrap();
            fs::remove_file(&path).unwrap();
        }
    }

    #[test]
    fn syslog_is_reached_over_udp_and_tcp() {
        let send = |address| {
            SyslogSink::new(Syslog { address, facility: 1 }).write(LogLevel::Warning, "hi\n").unwrap()
        };
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        send(SyslogAddress::Udp(udp.local_addr().unwrap().to_string()));
        let mut packet = [0; 7];
        udp.recv(&mut packet).unwrap();
        assert_eq!(&packet, b"<12>hi\n");
        let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        send(SyslogAddress::Tcp(tcp.local_addr().unwrap().to_string()));
        assert_eq!(io::read_to_string(tcp.accept().unwrap().0).unwrap(), "<12>hi\n");
    }
}
