//! Copies with stores that bypass the cache, where the processor has them.

use std::ptr::copy_nonoverlapping;

/// As [`copy_nonoverlapping`]. It is assembly so that it is as fast in a build script.
///
/// # Safety
/// As for that function.
#[cfg(target_arch = "x86_64")]
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    const LINE: usize = 64;
    let head = (to.addr().wrapping_neg() % LINE).min(bytes);
    let body = (bytes - head) / LINE * LINE;
    // SAFETY: the caller's promise. The stores are aligned, and the fence publishes them.
    unsafe {
        copy_nonoverlapping(from, to, head);
        let (from, to) = (from.add(head + body), to.add(head + body));
        copy_nonoverlapping(from, to, bytes - head - body);
        if body > 0 {
            std::arch::asm!(
                "2:",
                "prefetcht1 [{from} + {at} + 2048]",
                "movdqu {a}, [{from} + {at}]",
                "movdqu {b}, [{from} + {at} + 16]",
                "movdqu {c}, [{from} + {at} + 32]",
                "movdqu {d}, [{from} + {at} + 48]",
                "movntdq [{to} + {at}], {a}",
                "movntdq [{to} + {at} + 16], {b}",
                "movntdq [{to} + {at} + 32], {c}",
                "movntdq [{to} + {at} + 48], {d}",
                "add {at}, 64",
                "jnz 2b",
                "sfence",
                from = in(reg) from,
                to = in(reg) to,
                at = inout(reg) body.wrapping_neg() => _,
                a = out(xmm_reg) _,
                b = out(xmm_reg) _,
                c = out(xmm_reg) _,
                d = out(xmm_reg) _,
                options(nostack),
            );
        }
    }
}

/// [`copy_nonoverlapping`]
///
/// # Safety
/// As for that function.
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_nonoverlapping(from, to, bytes) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_size_and_offset_is_exact() {
        let source: Vec<u8> = (1..=255).collect();
        for (bytes, at) in (0..200).flat_map(|bytes| (0..64).map(move |at| (bytes, at))) {
            let mut target = vec![0; 300];
            // SAFETY: both hold `bytes`.
            unsafe { super::copy(source[3..].as_ptr(), target[at..].as_mut_ptr(), bytes) };
            let mut expected = vec![0; 300];
            expected[at..][..bytes].copy_from_slice(&source[3..][..bytes]);
            assert_eq!(target, expected);
        }
    }
}
