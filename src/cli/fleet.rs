//! `fleet`: every site under a master, from the heartbeats on its bus.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::captures::warn;
use super::{ConfigDir, config_dir};
use crate::admin;
use crate::config::{self, LowerSettings, parse_duration};
use crate::daemon::on_one_thread;
use crate::fleet::{Fleet, FleetStatus, SiteState, read_files, watch};
use crate::lower::bus::Bus;

const NOT_ALL_UP: u8 = 1;
const UNKNOWN: u8 = 2;
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(
    after_help = "Run it on the upper master. Without --listen it exits with 0 if every site is up, 1 if not, \
    and 2 if it cannot tell."
)]
pub struct Args {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// Serve a page, /status and /metrics here, instead of printing a table
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Print JSON, as /status does
    #[arg(long, conflicts_with = "listen")]
    json: bool,
    /// How long to listen for heartbeats, if the extension's engine has not recorded them
    #[arg(long, value_name = "TIME", default_value = "65s", conflicts_with = "listen")]
    #[arg(value_parser = |text: &str| parse_duration(text).ok_or("that is no time, such as 30s or 2m"))]
    wait: Duration,
}

pub fn run(args: Args) -> ExitCode {
    let master = match config::load_lower(&args.config_dir.path) {
        Ok(master) => master,
        Err(problems) => {
            config_dir::report(problems);
            return UNKNOWN.into();
        }
    };
    let fleet = Rc::new(RefCell::new(Fleet::default()));
    let ended = on_one_thread(async {
        read_files(&fleet, &master).await;
        match args.listen {
            Some(address) => serve(address, fleet, &master).await.map(|()| ExitCode::SUCCESS),
            None => gather(&fleet, &master, args.wait).await.map(|status| print(&status, args.json)),
        }
    });
    ended.flatten().unwrap_or_else(|error| super::fail(UNKNOWN, error))
}

async fn serve(address: SocketAddr, fleet: Rc<RefCell<Fleet>>, master: &LowerSettings) -> io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
    tokio::select! {
        () = admin::serve(async move || listener.accept().await, fleet.clone()) => {}
        _ = watch(&fleet, master, |error| warn(Bus::unreadable(master, error))) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

async fn gather(fleet: &RefCell<Fleet>, master: &LowerSettings, wait: Duration) -> io::Result<FleetStatus> {
    Bus::connect(master).await.map_err(|error| Bus::unreadable(master, error))?;
    fleet.borrow_mut().is_connected = true;
    let status = || fleet.borrow().status(Instant::now());
    if !fleet.borrow().has_live_records(Instant::now()) && !are_all_up(&status()) {
        warn(format_args!("no engine has recorded the heartbeats, so listening for up to {wait:?}"));
        let all_heard = async {
            while !are_all_up(&status()) {
                sleep(POLL).await;
            }
        };
        tokio::select! {
            _ = timeout(wait, all_heard) => {}
            _ = watch(fleet, master, |error| warn(Bus::unreadable(master, error))) => {}
        }
    }
    Ok(status())
}

fn print(status: &FleetStatus, json: bool) -> ExitCode {
    let printed = match json {
        true => super::print(format!("{:#}\n", serde_json::json!(status))),
        false => super::print(admin::fleet::render(status)),
    };
    if are_all_up(status) { printed } else { NOT_ALL_UP.into() }
}

fn are_all_up(status: &FleetStatus) -> bool {
    status.sites.iter().all(|site| site.state == SiteState::Up)
}
