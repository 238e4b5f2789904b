//! A list that grows a page at a time. Wasm never gives memory back, so a list that grew by moving
//! would leave each of its old selves behind.

const PAGE: usize = 512;

pub(crate) struct Pages<T>(Vec<Vec<T>>);

impl<T> Pages<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * PAGE + last.len())
    }

    #[inline]
    pub fn get(&self, at: usize) -> Option<&T> {
        self.0.get(at / PAGE)?.get(at % PAGE)
    }

    #[inline]
    pub fn get_mut(&mut self, at: usize) -> Option<&mut T> {
        self.0.get_mut(at / PAGE)?.get_mut(at % PAGE)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }

    pub fn push(&mut self, item: T) {
        if self.len().is_multiple_of(PAGE) {
            self.0.push(Vec::with_capacity(PAGE));
        }
        if let Some(last) = self.0.last_mut() {
            last.push(item);
        }
    }

    /// Frees each old page as it goes, so it needs the room of only one more.
    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        for item in std::mem::take(&mut self.0).into_iter().flatten().filter(keep) {
            self.push(item);
        }
    }
}
