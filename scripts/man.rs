//! Writes the man pages into a directory. Built as an example, to keep clap_mangen out of the binary.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = std::env::args_os().nth(1).ok_or("usage: man DIRECTORY")?;
    Ok(clap_mangen::generate_to(sandbox::cli::command(), directory)?)
}
