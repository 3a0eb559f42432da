//! `quarantine`: the returns that `on_violation: quarantine` held back.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use super::sending::Sending;
use super::{ConfigDir, fail};
use crate::capture;
use crate::config::Settings;
use crate::daemon::{ReturnSender, Stalled};
use crate::escape::Escaped;
use crate::process::exit;
use crate::recovery::quarantine::{Quarantine, QuarantineId, QuarantinedReturn};
use crate::relay::Source;
use crate::salt::event::{Event, Tag};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the id, time, jid, minion and violations of each return, oldest first
    List {
        #[command(flatten)]
        config_dir: ConfigDir,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Print one return as a line of a capture
    Show {
        #[command(flatten)]
        config_dir: ConfigDir,
        /// An id from `quarantine list`
        id: QuarantineId,
    },
    /// Send returns up as they are, and remove each once it is acknowledged
    Send {
        #[command(flatten)]
        config_dir: ConfigDir,
        #[command(flatten)]
        chosen: Chosen,
        #[command(flatten)]
        sending: Sending,
    },
    /// Delete returns
    Drop {
        #[command(flatten)]
        config_dir: ConfigDir,
        #[command(flatten)]
        chosen: Chosen,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Chosen {
    /// Ids from `quarantine list`
    #[arg(value_name = "ID")]
    ids: Vec<QuarantineId>,
    /// Every return in quarantine
    #[arg(long)]
    all: bool,
}

pub fn run(args: Args) -> ExitCode {
    act(args.action).unwrap_or_else(|code| code)
}

fn act(action: Action) -> Result<ExitCode, ExitCode> {
    let mut code = ExitCode::SUCCESS;
    // One bad file does not stop the rest.
    let mut report = |id: QuarantineId, line: io::Result<String>| match line {
        Ok(line) => drop(io::stdout().write_all(line.as_bytes())),
        Err(error) => code = fail(exit::FAILURE, format_args!("{id}: {error}")),
    };
    match action {
        Action::List { config_dir, json } => {
            let (_, quarantine) = open(&config_dir)?;
            for id in all(&quarantine)? {
                report(id, quarantine.read(id).map(|held| summary(id, &held, json)));
            }
        }
        Action::Show { config_dir, id } => {
            let line =
                |held: QuarantinedReturn| Event::parse(&held.event).map(|event| capture::json_line(&event));
            report(id, open(&config_dir)?.1.read(id).and_then(|held| line(held).map_err(io::Error::other)));
        }
        Action::Drop { config_dir, chosen } => {
            let (_, quarantine) = open(&config_dir)?;
            for id in chosen.ids(&quarantine)? {
                report(id, quarantine.remove(id).map(|()| format!("dropped {id}\n")));
            }
        }
        Action::Send { config_dir, chosen, sending } => {
            let (settings, quarantine) = open(&config_dir)?;
            let ids = chosen.ids(&quarantine)?;
            sending.run(&settings, async |sender| {
                for id in ids {
                    report(id, send(sender, &quarantine, id).await?.map(|()| format!("sent {id}\n")));
                }
                Ok(())
            })?;
        }
    }
    Ok(code)
}

fn open(config_dir: &ConfigDir) -> Result<(Settings, Quarantine), ExitCode> {
    let settings = config_dir.load()?;
    let Some(spool_dir) = &settings.relay.spool_dir else {
        return Err(fail(exit::FAILURE, "there is no quarantine, since syndic_relay has no spool_dir"));
    };
    let quarantine = Quarantine::new(spool_dir, settings.relay.spool_max_bytes);
    Ok((settings, quarantine))
}

fn all(quarantine: &Quarantine) -> Result<Vec<QuarantineId>, ExitCode> {
    quarantine.ids().map_err(|error| fail(exit::FAILURE, format_args!("cannot list the quarantine: {error}")))
}

impl Chosen {
    fn ids(self, quarantine: &Quarantine) -> Result<Vec<QuarantineId>, ExitCode> {
        if self.all { all(quarantine) } else { Ok(self.ids) }
    }
}

/// Returns go one at a time, so that it is known which to remove.
async fn send(
    sender: &ReturnSender,
    quarantine: &Quarantine,
    id: QuarantineId,
) -> Result<io::Result<()>, Stalled> {
    let held = match quarantine.read(id) {
        Ok(held) => held,
        Err(error) => return Ok(Err(error)),
    };
    let before = sender.progress();
    sender.send(&held.event, Source::Operator).await?;
    let after = sender.flush().await?;
    Ok(match after.delivered > before.delivered && after.failed == before.failed {
        true => quarantine.remove(id),
        false => Err(io::Error::other("it was not delivered, and stays in quarantine")),
    })
}

fn summary(id: QuarantineId, held: &QuarantinedReturn, json: bool) -> String {
    let (jid, minion) = match Event::split(&held.event).map(|(tag, _)| Tag::of(tag)) {
        Ok(Tag::Return { jid, minion }) => (jid, minion),
        _ => ("", ""),
    };
    let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(held.time));
    let time = time.and_then(|time| jiff::Timestamp::try_from(time).ok()).unwrap_or_default().to_string();
    if json {
        let line = serde_json::json!({
            "v": 1, "id": id.to_string(), "time": time, "jid": jid, "minion": minion, "violations": held.violations,
        });
        return capture::for_terminal(&line.to_string());
    }
    format!("{id}\t{time}\t{}\t{}\t{}\n", Escaped(jid), Escaped(minion), Escaped(held.violations.join("; ")))
}
