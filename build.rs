//! Links a release binary so that it starts quickly. No step changes what it does.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The code that every `sandbox run` passes through. The kernel maps a program in pieces of
/// 64 KiB as they are first used, so keeping it together saves page faults and resident memory.
const LAYOUT: &str = "dist/layout.ld";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=SANDBOX_LINK");
    println!("cargo::rustc-check-cfg=cfg(static_glibc)");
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
        println!("cargo::rustc-cfg=static_glibc");
        // See src/sys/linking.rs.
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap=dlsym");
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
        path.is_absolute().then(|| format!("\"{}\"", path.display()))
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
    let Some(archives) = names
        .into_iter()
        .map(archive)
        .collect::<Option<Vec<_>>>()
        .filter(|_| archive("rcrt1.o").is_some())
    else {
        return Ok(false);
    };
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
