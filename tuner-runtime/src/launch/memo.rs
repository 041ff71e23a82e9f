//! Remembers the decisions for recent shapes, with no lock and no allocation.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicUsize, fence};

/// What is remembered for a key.
pub(super) type Words = [usize; 3];

const SET_BITS: u32 = 7;
/// Slots in a set, so that a few shapes with one hash do not push each other out. A power of two.
const WAYS: usize = 4;
/// A slot is its version, the value, and then the key.
const KEY_START: usize = 1 + size_of::<Words>() / size_of::<usize>();

/// A fixed number of slots, each a sequence lock: its version is 0 while it is empty, and odd while
/// it is written. Nobody waits: a reader that meets a writer misses, and a second writer gives up.
pub(super) struct Memo(Box<[AtomicUsize]>);

impl Memo {
    /// A memo for keys of `key_len` words.
    pub fn new(key_len: usize) -> Self {
        let words = (WAYS << SET_BITS) * (KEY_START + key_len);
        Self((0..words).map(|_| AtomicUsize::new(0)).collect())
    }

    #[inline(always)]
    fn slots(&self, key: &[usize]) -> impl Iterator<Item = &[AtomicUsize]> {
        let mix = |hash: u64, &word: &usize| {
            (hash.rotate_left(26) ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let set = (key.iter().fold(0, mix) >> (u64::BITS - SET_BITS)) as usize;
        let stride = KEY_START + key.len();
        self.0[set * WAYS * stride..][..WAYS * stride].chunks_exact(stride)
    }

    #[inline(always)]
    pub fn get(&self, key: &[usize]) -> Option<Words> {
        for slot in self.slots(key) {
            let version = slot[0].load(Acquire);
            if holds(slot, key) {
                let value = std::array::from_fn(|index| slot[1 + index].load(Relaxed));
                fence(Acquire);
                let whole = version != 0 && version & 1 == 0 && slot[0].load(Relaxed) == version;
                return whole.then_some(value);
            }
        }
        None
    }

    /// Replaces the key's own slot, or else the one that was written least often.
    #[inline(always)]
    pub fn insert(&self, key: &[usize], value: Words) {
        // The least of plain numbers takes no branch, which new shapes would make hard to predict.
        let rank = |(way, slot): (usize, &[AtomicUsize])| {
            let writes = slot[0].load(Relaxed).saturating_add(1);
            (writes * usize::from(!holds(slot, key))).wrapping_mul(WAYS) | way
        };
        let best = self
            .slots(key)
            .enumerate()
            .map(rank)
            .fold(usize::MAX, usize::min);
        let Some(slot) = self.slots(key).nth(best % WAYS) else {
            return;
        };
        let version = slot[0].load(Relaxed) & !1;
        if slot[0]
            .compare_exchange(version, version + 1, Acquire, Relaxed)
            .is_err()
        {
            return;
        }
        fence(Release);
        for (words, new) in [(&slot[1..], &value[..]), (&slot[KEY_START..], key)] {
            (words.iter().zip(new)).for_each(|(word, &new)| word.store(new, Relaxed));
        }
        slot[0].store(version.wrapping_add(2), Release);
    }
}

#[inline(always)]
fn holds(slot: &[AtomicUsize], key: &[usize]) -> bool {
    slot[KEY_START..]
        .iter()
        .zip(key)
        .all(|(word, &wanted)| word.load(Relaxed) == wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_slot_does_not_answer_for_the_zero_key() {
        let memo = Memo::new(1);
        assert_eq!(memo.get(&[0]), None);
        memo.insert(&[0], [1, 2, 3]);
        assert_eq!(memo.get(&[0]), Some([1, 2, 3]));
    }

    #[test]
    fn a_full_memo_still_learns_and_forgets() {
        let memo = Memo::new(2);
        for n in 0..10_000 {
            memo.insert(&[n, 7], [n; 3]);
            memo.insert(&[n, 7], [n + 1; 3]);
            assert_eq!(memo.get(&[n, 7]), Some([n + 1; 3]));
        }
        assert_eq!(memo.get(&[1, 7]), None);
    }

    #[test]
    fn racing_threads_never_read_another_keys_value() {
        let memo = Memo::new(2);
        let first_slot = |n| memo.slots(&[n, !n]).next().map(<[_]>::as_ptr);
        let rivals: Vec<usize> = (0..)
            .filter(|&n| first_slot(n) == first_slot(0))
            .take(3 * WAYS)
            .collect();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for &n in rivals.iter().cycle().take(30_000) {
                        match memo.get(&[n, !n]) {
                            Some(value) => assert_eq!(value, [n; 3]),
                            None => memo.insert(&[n, !n], [n; 3]),
                        }
                    }
                });
            }
        });
    }
}
