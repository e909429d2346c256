//! `tidelock recipes`: lists the scripts that a server loads at start, or prints one.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::recipes::{self, Recipe, RecipeError};

/// List the built-in scripts with their SHAs, or print one
#[derive(Parser)]
#[command(name = "tidelock recipes", bin_name = "tidelock recipes")]
struct Arguments {
    /// The recipe to print, byte for byte
    name: Option<String>,
    /// Include the *.lua files of this folder, as the server's --scripts does
    #[arg(long, value_name = "DIR")]
    scripts: Option<PathBuf>,
}

pub fn run(arguments: Vec<OsString>) -> ExitCode {
    let arguments = Arguments::parse_from(arguments);
    let printed =
        output(arguments).map_err(|error| error.to_string()).and_then(|output| print(&output));
    printed.map_or_else(
        |error| {
            eprintln!("tidelock recipes: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// A reader that has had enough, such as `head`, is no failure.
pub(super) fn print(output: &[u8]) -> Result<(), String> {
    match io::stdout().write_all(output).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print: {error}"))
        }
        _ => Ok(()),
    }
}

fn output(Arguments { name, scripts }: Arguments) -> Result<Vec<u8>, RecipeError> {
    let all = recipes::with_folder(scripts.as_deref())?;
    if let Some(name) = name {
        return Ok(recipes::find(all, name.strip_suffix(".lua").unwrap_or(&name))?
            .source
            .into_owned());
    }
    let width = all.iter().map(|recipe| recipe.name.chars().count()).max().unwrap_or(0);
    let line = |recipe: &Recipe| {
        let line = format!("{:width$}  {}  {}", recipe.name, recipe.sha(), recipe.purpose());
        line.replace(char::is_control, " ").trim_end().to_owned() + "\n"
    };
    Ok(all.iter().map(line).collect::<String>().into_bytes())
}
