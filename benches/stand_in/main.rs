//! Stand-ins for both masters, quick enough to show the relay's own ceiling. `scripts/bench` runs this.
//!
//! It serves one relay. Each line on standard input is an [`Order`] in JSON, and gets one line in answer.

mod burst;
mod cipher;
mod lower;
mod progress;
mod upper;
mod zmtp;

use std::io::{BufRead, stdin};
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;
use serde::Deserialize;
use serde_json::json;
use syndic_relay::choice::Choice;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Args {
    /// The lower master's event bus.
    bus: PathBuf,
    /// The lower master's request port.
    lower: SocketAddr,
    /// The upper master's request port.
    upper: SocketAddr,
    /// The upper master's publish port.
    publisher: SocketAddr,
    /// The upper master's `symmetric_algorithm`.
    cipher: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    /// Waits for the relay to connect.
    Connect {},
    /// Encrypts and signs this many bytes.
    Floor {
        bytes: usize,
    },
    Burst(burst::Burst),
}

fn main() -> Result {
    let args = Args::parse();
    let mut lower = lower::Lower::listen(&args.bus, args.lower)?;
    let cipher = Choice::from_word(&args.cipher).ok_or("no such cipher")?;
    let mut upper = upper::Upper::listen(args.upper, args.publisher, cipher)?;
    println!("{}", json!("listening"));
    for line in stdin().lock().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Order::Connect {} => {
                lower.connect()?;
                upper.connect()?;
                json!("connected")
            }
            Order::Floor { bytes } => cipher::floor(bytes).map(|()| json!("done"))?,
            Order::Burst(burst) => json!(burst.run(&mut lower, &upper)?),
        };
        println!("{answer}");
    }
    Ok(())
}
