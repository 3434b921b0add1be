//! Makes a static binary and a dynamic one behave alike.

use std::ffi::c_char;

/// Has hosts and users looked up in /etc and DNS alone. Call it before each look-up.
///
/// The machine's other name-service modules were built for its own glibc, and can crash ours.
pub fn use_built_in_resolvers() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> i32;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: all are C strings, and no look-up runs until `ONCE` is done.
        ONCE.call_once(|| unsafe {
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
            __nss_configure_lookup(c"passwd".as_ptr(), c"files".as_ptr());
        });
    }
}

/// Stands in for `dlsym`, which finds nothing in a static binary; build.rs links it in.
///
/// Crates that miss `getrandom` read /dev/urandom instead, which a confined thread cannot open.
#[cfg(target_env = "gnu")]
#[unsafe(no_mangle)]
unsafe extern "C" fn sandbox_static_dlsym(_handle: *mut (), name: *const c_char) -> *const () {
    // SAFETY: `dlsym` takes a C string.
    match unsafe { std::ffi::CStr::from_ptr(name) }.to_bytes() {
        b"getrandom" => libc::getrandom as *const (),
        _ => std::ptr::null(),
    }
}
