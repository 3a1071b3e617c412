use std::ffi::c_void;
use std::ptr;

/// The tokens of the records that the client holds. It gets a token's index in place of a pointer.
pub(super) struct Tokens<T> {
    slots: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T> Tokens<T> {
    pub(super) fn new() -> Self {
        let (slots, vacant) = (Vec::new(), Vec::new());
        Self { slots, vacant }
    }

    #[inline]
    pub(super) fn lend(&mut self, token: T) -> *mut c_void {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(token);
        ptr::without_provenance_mut(index)
    }

    #[inline]
    pub(super) fn reclaim(&mut self, opaque: *mut c_void) -> T {
        let token = self.slots[opaque.addr()].take();
        self.vacant.push(opaque.addr());
        token.expect("the client reports each record once")
    }
}
