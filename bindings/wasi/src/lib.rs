//! The exports. Requests and responses pass through one buffer that the module owns, so the host
//! frees nothing and no pointer of the host's is ever followed.

mod request;

use std::cell::RefCell;
use std::sync::Once;

use sandbox::workspace::Workspace;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::default();
    static WORKSPACE: RefCell<Option<Workspace>> = RefCell::default();
}

/// Sets the buffer's length, keeping what it holds, and returns its address; 0 if it is too long.
#[unsafe(no_mangle)]
pub extern "C" fn sandbox_buffer(length: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        if length > request::LIMIT.max(buffer.len()) {
            buffer.clear();
            return std::ptr::null_mut();
        }
        buffer.resize(length, 0);
        buffer.as_mut_ptr()
    })
}

/// Replaces the request in the buffer with its response, and returns the length of that.
#[unsafe(no_mangle)]
pub extern "C" fn sandbox_call() -> usize {
    construct();
    let request = BUFFER.take();
    BUFFER.set(WORKSPACE.with_borrow_mut(|workspace| request::answer(workspace, &request)));
    BUFFER.with_borrow(Vec::len)
}

/// Runs libc's constructors once. Unless the module calls them, the linker does so at every
/// export, and some libcs then add the preopened directories to their table again each time.
fn construct() {
    unsafe extern "C" {
        // Defined by the linker, with no arguments and no result.
        safe fn __wasm_call_ctors();
    }
    static CONSTRUCTED: Once = Once::new();
    CONSTRUCTED.call_once(|| __wasm_call_ctors());
}
