//! Links a release binary statically, so that it starts quickly and needs no library of the machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const LAYOUT: &str = "dist/layout.ld";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=SANDBOX_LINK");
    let variable = |name| env::var(name).unwrap_or_default();
    let is_static = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if variable("CARGO_CFG_TARGET_ENV") != "gnu" || variable("CARGO_FEATURE_CLI").is_empty() {
        return Ok(());
    }
    let is_native_release =
        variable("PROFILE") == "release" && variable("HOST") == variable("TARGET");
    let is_tuned = is_native_release && variable("SANDBOX_LINK") != "plain";
    let directory = PathBuf::from(variable("OUT_DIR"));
    if is_tuned {
        println!("cargo::rerun-if-changed={LAYOUT}");
        println!("cargo::rustc-link-arg-bins=-T{}/{LAYOUT}", variable("CARGO_MANIFEST_DIR"));
    }
    if is_static || (is_tuned && link_statically(&directory)?) {
        // See crates/sys/src/linking.rs.
        println!(
            "cargo::rustc-link-arg-bins=-Wl,--wrap=dlsym,--defsym=__wrap_dlsym=sandbox_static_dlsym"
        );
    }
    Ok(())
}

/// Links glibc into the binary where its archives are installed, and says whether they are.
///
/// `crt-static` would do that too, but it cannot be set for one binary of a package. So the linker
/// finds, under each library's name, a script that leads to the archive.
fn link_statically(directory: &Path) -> std::io::Result<bool> {
    let archive = |name: &str| {
        let output = Command::new("cc").arg(format!("-print-file-name={name}")).output().ok()?;
        let path = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim());
        if path.is_absolute() { Some(format!("\"{}\"", path.display())) } else { None }
    };
    let names = [
        "libc.a",
        "libgcc_eh.a",
        "libgcc.a",
        "libm.a",
        "libpthread.a",
        "libdl.a",
        "librt.a",
        "libutil.a",
    ];
    let archives: Option<Vec<_>> = names.into_iter().map(archive).collect();
    let (Some(archives), Some(_)) = (archives, archive("rcrt1.o")) else { return Ok(false) };
    for name in ["c", "gcc_s", "m", "pthread", "dl", "rt", "util"] {
        fs::write(
            directory.join(format!("lib{name}.a")),
            format!("GROUP({})\n", archives.join(" ")),
        )?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", directory.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    // The table of relocations shrinks to a fiftieth, but glibc reads that form only since 2.36.
    if glibc_minor_version().is_some_and(|minor| minor >= 36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(true)
}

fn glibc_minor_version() -> Option<u32> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    String::from_utf8(output.stdout).ok()?.trim().strip_prefix("glibc 2.")?.parse().ok()
}
