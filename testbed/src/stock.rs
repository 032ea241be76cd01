//! Debian's HAProxy and nginx, as one-threaded TCP proxies that end TLS.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use crate::cores::Core;
use crate::keys::{Keys, cert_in, key_in};
use crate::server::{STACKS, Server, program, tcpserver};

#[derive(Clone, Copy)]
pub struct Tuning {
    /// With none, they close after the handshake.
    pub backend: Option<SocketAddr>,
    /// Their own default is 16 KiB.
    pub buffer_size: usize,
    pub connections: usize,
}

/// Ours on both stacks, and then the two others, with their names.
pub fn all_proxies(
    keys: &Keys,
    tuning: Tuning,
    core: Core,
) -> anyhow::Result<Vec<(&'static str, Server)>> {
    let mut proxies = Vec::new();
    for stack in STACKS {
        let backend = tuning.backend.map(|backend| format!("--backend={backend}"));
        proxies.push((stack, Server::start(tcpserver(keys, stack)?.args(backend), core)?));
    }
    proxies.push(("HAProxy", Server::start_at(|at| haproxy(keys, at, tuning), core)?));
    proxies.push(("nginx", Server::start_at(|at| nginx(keys, at, tuning), core)?));
    Ok(proxies)
}

pub fn haproxy(keys: &Keys, address: SocketAddr, tuning: Tuning) -> anyhow::Result<Command> {
    let (directory, Tuning { backend, buffer_size, connections }) = (keys.directory(), tuning);
    fs::write(
        directory.join("both.pem"),
        [fs::read(cert_in(directory))?, fs::read(key_in(directory))?].concat(),
    )?;
    let config = format!(
        "global\n nbthread 1\n maxconn {connections}\n tune.bufsize {buffer_size}\n tune.ssl.cachesize 0\n\
         listen it\n mode tcp\n timeout client 1h\n timeout server 1h\n timeout connect 5s\n \
         bind {address} ssl crt both.pem no-tls-tickets ciphersuites TLS_AES_128_GCM_SHA256 curves X25519\n \
         {action}\n",
        action = backend
            .map_or("tcp-request content reject".into(), |it| format!("server backend {it}")),
    );
    fs::write(directory.join("haproxy.cfg"), config)?;
    let mut command = Command::new(program("../servers/haproxy")?);
    command.args(["-q", "-db", "-f", "haproxy.cfg"]).current_dir(directory);
    Ok(command)
}

pub fn nginx(keys: &Keys, address: SocketAddr, tuning: Tuning) -> anyhow::Result<Command> {
    let Tuning { backend, buffer_size, connections } = tuning;
    let config = format!(
        "load_module {module}; daemon off; master_process off; pid nginx.pid; error_log stderr crit;\n\
         events {{ worker_connections {both_sides}; multi_accept on; }}\n\
         stream {{ server {{\n\
           listen {address} ssl backlog=4096; {action}; proxy_buffer_size {buffer_size};\n\
           ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;\n\
           ssl_ecdh_curve X25519; ssl_session_tickets off;\n\
         }} }}\n",
        module = program("../servers/ngx_stream_module.so")?.display(),
        action = backend.map_or("return ''".into(), |it| format!("proxy_pass {it}")),
        both_sides = 2 * connections + 16,
    );
    fs::write(keys.directory().join("nginx.conf"), config)?;
    let mut command = Command::new(program("../servers/nginx")?);
    command.args(["-p", ".", "-e", "stderr", "-c", "nginx.conf"]).current_dir(keys.directory());
    Ok(command)
}

/// Debian 12's OpenSSL has no ML-DSA. Like ours, these send no tickets.
pub fn on_openssl_35(mut command: Command, keys: &Keys) -> anyhow::Result<Command> {
    let config = keys.directory().join("openssl.cnf");
    fs::write(
        &config,
        "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\nNumTickets = 0\n",
    )?;
    command.env("LD_LIBRARY_PATH", program("../peer-openssl")?).env("OPENSSL_CONF", config);
    Ok(command)
}

/// For the method under a table.
pub fn versions() -> anyhow::Result<String> {
    let haproxy = Command::new(program("../servers/haproxy")?).arg("-v").output()?.stdout;
    let nginx = Command::new(program("../servers/nginx")?).arg("-v").output()?.stderr;
    let third_word =
        |text| String::from_utf8_lossy(text).split_whitespace().nth(2).map(String::from);
    let [haproxy, nginx] = [&haproxy, &nginx].map(|text| third_word(text).unwrap_or_default());
    Ok(format!("Debian's HAProxy {haproxy} and {nginx}"))
}
