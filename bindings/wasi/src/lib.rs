//! The exports. Requests and responses pass through one buffer that the module owns, so the host
//! frees nothing and no pointer of the host's is ever followed.

mod request;
mod sys;

use std::cell::RefCell;

use sandbox::workspace::Workspace;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::default();
    static WORKSPACE: RefCell<Option<Workspace>> = RefCell::default();
}

/// Sets the buffer's length, keeping what it holds, and returns its address; 0 if it is too long.
fn buffer(length: usize) -> *mut u8 {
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
fn call() -> usize {
    let request = BUFFER.take();
    BUFFER.set(WORKSPACE.with_borrow_mut(|workspace| request::answer(workspace, &request)));
    BUFFER.with_borrow(Vec::len)
}
