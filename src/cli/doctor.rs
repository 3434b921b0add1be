//! `sandbox doctor`

use std::io::Write;
use std::process::ExitCode;

use sandbox_confine::Error;
use sandbox_policy::guarantee::Guarantee;
use serde_json::json;

use super::flags::IsolationFlag;
use super::table::{BAD, DOUBTFUL, GOOD, Table};
use crate::probe::doctor::{Machine, apparmor_profile, examine};
use crate::text::say;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// List the guarantees of this level
    #[arg(long, value_name = "LEVEL", default_value = "auto")]
    isolation: IsolationFlag,
    /// Print the AppArmor profile that allows this program user namespaces
    #[arg(long, conflicts_with_all = ["json", "isolation"])]
    apparmor: bool,
}

pub fn main(args: Args) -> ExitCode {
    match doctor(&args) {
        Ok(can_run) => ExitCode::from(u8::from(!can_run)),
        Err(error) => {
            say(error);
            ExitCode::from(2)
        }
    }
}

fn doctor(args: &Args) -> Result<bool, Error> {
    if args.apparmor {
        let profile = apparmor_profile(&std::env::current_exe().map_err(Error::new)?)?;
        std::io::stdout().write_all(profile.as_bytes()).map_err(Error::new)?;
        return Ok(true);
    }
    let machine = examine(args.isolation.into())?;
    if args.json {
        let _ = writeln!(std::io::stdout(), "{:#}", to_json(&machine));
    } else {
        print(&machine);
    }
    Ok(machine.conditions.is_some())
}

fn to_json(machine: &Machine) -> serde_json::Value {
    let guarantees = machine.conditions.iter().flat_map(|conditions| {
        Guarantee::ALL.map(|guarantee| {
            let gap = guarantee.gap(conditions);
            json!({
                "name": guarantee, "promise": guarantee.promise(), "holds": gap.is_none(),
                "problem": gap.as_ref().map(|gap| gap.problem), "fix": gap.map(|gap| gap.fix),
            })
        })
    });
    json!({
        "version": 1,
        "kernel": rustix::system::uname().release().to_string_lossy(),
        "landlock_abi": machine.landlock_abi,
        "isolation": machine.conditions.map(|conditions| conditions.level),
        "features": machine.features,
        "guarantees": guarantees.collect::<Vec<_>>(),
    })
}

fn print(machine: &Machine) {
    let mut table = Table::new(&["HAS", "FEATURE", "FOUND"]);
    let lacking = if machine.conditions.is_some() { DOUBTFUL } else { BAD };
    for feature in &machine.features {
        let (style, word) = if feature.available { (GOOD, "yes") } else { (lacking, "no") };
        table.row(
            style,
            &[word, feature.name, &feature.detail],
            feature.fix.as_deref().unwrap_or(""),
        );
    }
    let Some(conditions) = machine.conditions else {
        return table.print("\nNo sandbox can start here until that is mended.");
    };
    table.print("");

    let mut table = Table::new(&["HOLDS", "GUARANTEE", "PROMISE"]);
    for guarantee in Guarantee::ALL {
        let (style, word, remark) = match guarantee.gap(&conditions) {
            Some(gap) => (DOUBTFUL, "no", format!("{}; {}", gap.problem, gap.fix)),
            None => (GOOD, "yes", String::new()),
        };
        table.row(style, &[word, &guarantee.name(), guarantee.promise()], &remark);
    }
    let level = conditions.level;
    table.print(&format!(
        "\nThat is with `{level}` isolation. `sandbox test` checks it live, for your policy."
    ));
}
