//! The symbols that the module exports and imports by name.

use std::sync::Once;

// SAFETY: no other symbol has this name.
#[unsafe(no_mangle)]
extern "C" fn sandbox_buffer(length: usize) -> *mut u8 {
    crate::buffer(length)
}

// SAFETY: no other symbol has this name.
#[unsafe(no_mangle)]
extern "C" fn sandbox_call() -> usize {
    construct();
    crate::call()
}

/// Runs libc's constructors once. Unless the module calls them, the linker does so at every
/// export, and some libcs then add the preopened directories to their table again each time.
fn construct() {
    // SAFETY: the linker defines it, with no arguments and no result.
    unsafe extern "C" {
        safe fn __wasm_call_ctors();
    }
    static CONSTRUCTED: Once = Once::new();
    CONSTRUCTED.call_once(|| __wasm_call_ctors());
}
