//! A user namespace has a number for one user and one group. All others read as nobody's, a
//! number that the kernel then refuses as invalid.

use sandbox_confine::spec::Action;
use sandbox_confine::syscall::Syscall;

use super::{Builder, Profile, equals};
use crate::guarantee::NOBODY;

pub fn soften(filter: &mut Builder, profile: &Profile) {
    // The user's other groups would be listed as `nogroup`, which root's files have too. Rsync
    // would take it for a group that it may give to their copies.
    filter.set(Syscall::getgroups, Action::Fail(0));
    if profile.is_nobody || profile.nested {
        return;
    }
    // Programs that try to keep a file's owner, as `patch` does, expect only this refusal.
    for (call, user) in
        [(Syscall::chown, 1), (Syscall::lchown, 1), (Syscall::fchown, 1), (Syscall::fchownat, 2)]
    {
        for argument in [user, user + 1] {
            filter.refuse_if(call, &[equals(argument, NOBODY as i32)]);
        }
    }
}
