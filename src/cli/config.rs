//! `config`: the settings in force.

use std::process::ExitCode;

use super::ConfigDir;
use crate::escape::Escaped;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config_dir: ConfigDir,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> ExitCode {
    let settings = match args.config_dir.load() {
        Ok(settings) => settings,
        Err(code) => return code,
    };
    let text = match args.json {
        true => format!("{:#}\n", settings.in_force_json()),
        false => {
            let notes = settings.notes.iter().map(|note| format!("note: {}\n", Escaped(note)));
            settings.in_force_text() + &notes.collect::<String>()
        }
    };
    super::print(text)
}
