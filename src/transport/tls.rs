//! TLS as Salt's `ssl` map describes it. The files are read at each connect, so renewed ones need no restart.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext, SslFiletype, SslMethod, SslMode, SslVerifyMode, SslVersion};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509StoreContextRef, X509VerifyResult};
use openssl_probe::ENV_CERT_DIR;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::Endpoint;
use crate::config::{CertReqs, TlsSettings, Trusted, VerifyFlag};
use crate::process::disk;

/// OpenSSL's `X509_V_ERR_HOSTNAME_MISMATCH`.
const HOSTNAME_MISMATCH: i32 = 62;

pub async fn secure(socket: TcpStream, to: &Endpoint, tls: &TlsSettings) -> io::Result<SslStream<TcpStream>> {
    let settings = tls.clone();
    let mut ssl = Ssl::new(&*disk::KEY_FILES.run(move || context(&settings)).await?)?;
    let address = to.host.parse::<IpAddr>().ok();
    if address.is_none() {
        ssl.set_hostname(&to.host)?;
    }
    if tls.cert_reqs != CertReqs::None {
        match address {
            _ if !to.check_name => {}
            Some(address) => ssl.param_mut().set_ip(address)?,
            None => ssl.param_mut().set_host(&to.host)?,
        }
        // Salt checks the certificate against the address it dialled, so existing ones may name only that.
        let peer = socket.peer_addr()?.ip();
        ssl.set_verify_callback(SslVerifyMode::PEER, move |valid, store| valid || names_address(store, peer));
    }
    let mut stream = SslStream::new(ssl, socket)?;
    let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
    Err(io::Error::other(match stream.ssl().verify_result() {
        verdict if verdict != X509VerifyResult::OK && tls.cert_reqs != CertReqs::None => {
            format!("the certificate of {to} is not trusted: {verdict}; check ca_certs under ssl")
        }
        _ => format!("the TLS handshake with {to} failed: {error}"),
    }))
}

fn names_address(store: &X509StoreContextRef, peer: IpAddr) -> bool {
    let octets = match peer {
        IpAddr::V4(peer) => peer.octets().to_vec(),
        IpAddr::V6(peer) => peer.octets().to_vec(),
    };
    let names = store.current_cert().and_then(|certificate| certificate.subject_alt_names());
    store.error().as_raw() == HOSTNAME_MISMATCH
        && names.is_some_and(|names| names.iter().any(|name| name.ipaddress() == Some(&octets)))
}

fn context(tls: &TlsSettings) -> io::Result<SslContext> {
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    if let Some(certfile) = &tls.certfile {
        load(certfile, |path| context.set_certificate_chain_file(path))?;
        let keyfile = tls.keyfile.as_ref().unwrap_or(certfile);
        load(keyfile, |path| context.set_private_key_file(path, SslFiletype::PEM))?;
    }
    for trusted in &tls.trusted {
        match trusted {
            Trusted::File(path) => load(path, |path| context.set_ca_file(path))?,
            Trusted::Dir(path) => load(path, |path| context.load_verify_locations(None, Some(path)))?,
            Trusted::Pem(pem) => X509::stack_from_pem(pem.as_bytes())?
                .into_iter()
                .try_for_each(|certificate| context.cert_store_mut().add_cert(certificate))?,
        }
    }
    if tls.trusted.is_empty() && tls.cert_reqs != CertReqs::None {
        context.set_default_verify_paths()?;
        // An OpenSSL that is built in does not know where this system keeps its authorities.
        if cfg!(feature = "vendored") {
            let system = openssl_probe::probe();
            if let Some(file) = &system.cert_file {
                load(file, |path| context.set_ca_file(path))?;
            }
            for dir in system.cert_dir.iter().filter(|_| std::env::var_os(ENV_CERT_DIR).is_none()) {
                load(dir, |path| context.load_verify_locations(None, Some(path)))?;
            }
        }
    }
    for flag in &tls.verify_flags {
        context.verify_param_mut().set_flags(match flag {
            VerifyFlag::Default => X509VerifyFlags::empty(),
            VerifyFlag::CrlCheckLeaf => X509VerifyFlags::CRL_CHECK,
            VerifyFlag::CrlCheckChain => X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL,
            VerifyFlag::X509Strict => X509VerifyFlags::X509_STRICT,
            VerifyFlag::AllowProxyCerts => X509VerifyFlags::ALLOW_PROXY_CERTS,
            VerifyFlag::TrustedFirst => X509VerifyFlags::TRUSTED_FIRST,
            VerifyFlag::PartialChain => X509VerifyFlags::PARTIAL_CHAIN,
        })?;
    }
    if let Some(ciphers) = &tls.ciphers {
        let unusable = || io::Error::other("ciphers under ssl selects no cipher");
        let is_set = !ciphers.contains('\0') && context.set_cipher_list(ciphers).is_ok();
        is_set.then_some(()).ok_or_else(unusable)?;
    }
    Ok(context.build())
}

/// Gives a file to OpenSSL, whose own errors do not name it.
fn load(path: &Path, give: impl FnOnce(&Path) -> Result<(), ErrorStack>) -> io::Result<()> {
    let unusable = |why: String| io::Error::other(format!("cannot use {} for TLS: {why}", path.display()));
    std::fs::File::open(path).map_err(|error| unusable(error.to_string()))?;
    path.to_str().ok_or_else(|| unusable("its name is not UTF-8".into()))?;
    let reason = |stack: ErrorStack| stack.errors().first().and_then(|error| error.reason());
    give(path).map_err(|stack| unusable(reason(stack).unwrap_or("it is not valid PEM").into()))
}
