//! One upper master: its name, both of its ports, its key and ours, and its extension.

use super::id::GIVE_OWN_ID;
use super::{Finding, PATIENCE, extension};
use crate::config::{Settings, UpperMaster};
use crate::salt::request::{DEMANDS_SIGNATURES, Outcome, Reply, Request};
use crate::salt::signin::Session;
use crate::status::Status;
use crate::transport::{Endpoint, Pool, Subscription};
use crate::upper::{Identity, LinkError, RequestPort, fingerprint};

/// Each step needs the one before, so the walk ends at the first failure.
pub async fn examine(settings: &Settings, master: &UpperMaster, running: Option<&Status>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(failure) = walk(settings, master, running, &mut findings).await {
        findings.push(failure);
    }
    findings.iter_mut().for_each(|finding| finding.master = Some(master.name.clone()));
    findings
}

async fn walk(
    settings: &Settings,
    master: &UpperMaster,
    running: Option<&Status>,
    passed: &mut Vec<Finding>,
) -> Result<(), Finding> {
    let link = &settings.link;
    let endpoint = Endpoint::upper(link, master);
    let addresses = endpoint.resolve().await;
    let addresses =
        addresses.map_err(|error| Finding::failure("lookup", error, "mend syndic_master, or DNS"))?;
    let addresses: Vec<_> = addresses.iter().map(|address| address.ip().to_string()).collect();
    passed.push(Finding::ok("lookup", addresses.join(", ")));

    Pool::new(endpoint.clone()).lease().await.map_err(unreachable)?;
    // Without a key there is no going on, and that has been reported.
    let Ok(identity) = Identity::load(settings) else {
        passed.push(Finding::ok("request_port", format_args!("{endpoint} takes connections")));
        return Ok(());
    };
    let port = RequestPort::new(settings, master, identity);
    let signed_in = port.sign_in(PATIENCE).await;
    if !matches!(signed_in, Err(LinkError::Io(_))) {
        passed.push(Finding::ok("request_port", format_args!("{endpoint} answers over {}", link.transport)));
    }
    let (session, is_new) = signed_in.map_err(|error| match error {
        LinkError::Io(error) => unreachable(error),
        LinkError::Rejected { .. } => Finding::failure(
            "key_acceptance",
            error,
            format_args!("if another relay has this id, {GIVE_OWN_ID}"),
        ),
        LinkError::Pending { .. } | LinkError::Full | LinkError::Answer(_) | LinkError::Algorithms(_) => {
            Finding::failure("key_acceptance", error, "")
        }
        error => Finding::failure("fingerprint", error, ""),
    })?;
    passed.push(trust(settings, &session, is_new));
    passed.push(Finding::ok(
        "key_acceptance",
        format_args!("the master has accepted the key of {}", settings.id),
    ));

    // With no introduction the master does not take this connection for the relay's own.
    let publisher = Endpoint::publisher(link, master, session.publish_port);
    let cure = match link.publish_port {
        Some(port) if port != session.publish_port => {
            format!(
                "the master announces port {}; check publish_port in the minion file",
                session.publish_port
            )
        }
        _ => format!("open port {} in the firewalls on the way", publisher.port),
    };
    let subscribed = Subscription::open(&publisher, link.zmq_filtering, None).await;
    let jobs = subscribed.map_err(|error| Finding::failure("publish_port", error, cure))?;
    passed.push(Finding::ok("publish_port", format_args!("{publisher} takes subscribers")));

    passed.push(match port.send(&Request::probe(), &session, PATIENCE).await.map_err(unreachable)? {
        Reply::Settled(Outcome::Done) => Finding::ok("returns", "the master takes relayed returns"),
        Reply::Settled(Outcome::Declined) => Finding::failure("returns", DEMANDS_SIGNATURES, ""),
        _ => Finding::warning(
            "returns",
            "the master did not take a request, so it is not known whether it takes returns",
            "run doctor again; if the master has request_server_ttl, check the clocks",
        ),
    });
    passed.push(extension::finding(
        match running.and_then(|status| extension::seen_by(status, &master.name)) {
            Some(has_extension) => has_extension,
            None => extension::is_asked(&settings.id, &port, &session, jobs).await,
        },
    ));
    Ok(())
}

fn unreachable(error: std::io::Error) -> Finding {
    let cure = "check that salt-master runs there, that syndic_master_port is its ret_port and is open, and that \
                transport and ssl in the minion file match its own";
    Finding::failure("request_port", error, cure)
}

fn trust(settings: &Settings, session: &Session, is_new: bool) -> Finding {
    let link = &settings.link;
    let finger = fingerprint(&session.master_key, link.hash_type);
    if is_new && link.fingers.is_empty() && !link.verify_master_pubkey_sign {
        let detail =
            format!("no key is pinned yet, so the relay will trust the first it sees; now that is {finger}");
        let cure =
            "compare it with `salt-key -F master` there, and set it as syndic_finger in the minion file";
        return Finding::warning("fingerprint", detail, cure);
    }
    Finding::ok("fingerprint", format_args!("the master's key is the expected one, {finger}"))
}
