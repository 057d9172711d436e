//! The man page and shell completions, made from the command line's own help.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::args;

const SECTIONS: [(&str, &str); 2] = [
    (
        "EXIT STATUS",
        "With a command, that command's: 128+N after signal N, 127 if it is not found, 126 if it is not \
         executable, and 125 if holdup itself fails. Otherwise 0, 1 on failure and 2 on bad usage.",
    ),
    (
        "ENVIRONMENT",
        "NO_COLOR turns colour off. HOLDUP_PAGER, or else PAGER, names the pager; an empty one means none. \
         COLUMNS sets a width for output that does not go to a terminal. DEBUGINFOD_URLS names servers \
         to ask for the names of stripped programs.",
    ),
];

/// These options are parsed more leniently than a list of values would allow.
fn with_choices(command: Command) -> Command {
    let choices = |arg: clap::Arg| {
        let words: Vec<_> = match arg.get_long() {
            Some("format") => holdup_export::FORMATS.iter().map(|it| it.name).collect(),
            Some("type") => holdup_analyze::locks::LockKind::all().map(|it| it.name()).collect(),
            Some("weight") => vec!["count", "time"],
            Some("idle" | "kernel") => vec!["show", "hide"],
            Some("tracer") => vec!["function_graph", "function"],
            _ => return arg,
        };
        arg.value_parser(words)
    };
    command.mut_args(choices).mut_subcommands(with_choices)
}

pub fn completions(out: &mut dyn Write, shell: Shell) -> io::Result<()> {
    // It would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut with_choices(args::command()), "holdup", &mut script);
    out.write_all(&script)
}

/// One page, with a section for each command.
pub fn man(out: &mut dyn Write) -> io::Result<()> {
    let mut command = args::command().disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    let synopsis =
        "holdup [OPTIONS] -- COMMAND\nholdup [OPTIONS] -p PID\nholdup SUBCOMMAND [OPTIONS]";
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for (title, text) in
        [("SYNOPSIS", synopsis), ("EXAMPLES", examples.trim_start_matches("Examples:\n"))]
    {
        Roff::new()
            .control("SH", [title])
            .control("nf", [])
            .text([roman(text)])
            .control("fi", [])
            .to_writer(out)?;
    }
    page.render_options_section(out)?;
    commands(out, &command)?;
    SECTIONS.iter().try_for_each(|(title, text)| {
        Roff::new().control("SH", [*title]).text([roman(*text)]).to_writer(out)
    })
}

fn commands(out: &mut dyn Write, parent: &Command) -> io::Result<()> {
    for command in parent.get_subcommands() {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let name = command.get_bin_name().unwrap_or(command.get_name());
        Roff::new().control("SH", [name]).text([roman(&about)]).to_writer(out)?;
        if !about.starts_with("The same as") {
            let mut options = Vec::new();
            Man::new(command.clone()).render_options_section(&mut options)?;
            out.write_all(
                String::from_utf8_lossy(&options).replace("\n.SH ", "\n.SS ").as_bytes(),
            )?;
        }
        commands(out, command)?;
    }
    Ok(())
}
