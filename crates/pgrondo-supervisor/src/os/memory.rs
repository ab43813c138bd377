//! Makes the allocator give large buffers back to the system.

/// By default glibc raises its threshold for mapping a buffer on its own each time that one is
/// freed, up to 32 MiB. From then on, large args and results stay in its heaps for good.
pub fn return_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: both calls only set a number, under the allocator's own lock.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 1 << 20);
        nix::libc::mallopt(nix::libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}
