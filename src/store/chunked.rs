//! An array that never copies much when it grows.

/// Growth copies at most this many items.
const CHUNK: usize = 1024;

/// Every chunk but the last is full, and none is empty.
pub struct Chunked<T>(Vec<Vec<T>>);

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Chunked<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get_mut(&mut self, at: usize) -> &mut T {
        &mut self.0[at / CHUNK][at % CHUNK]
    }

    /// Takes an item out, and moves the last one into its place.
    pub fn swap_remove(&mut self, at: usize) -> T {
        let last = self.pop();
        match self.0.get_mut(at / CHUNK).and_then(|chunk| chunk.get_mut(at % CHUNK)) {
            Some(item) => std::mem::replace(item, last),
            None => last,
        }
    }

    pub fn push(&mut self, item: T) {
        match self.0.last_mut() {
            Some(chunk) if chunk.len() < CHUNK => chunk.push(item),
            _ => self.0.push(vec![item]),
        }
    }

    pub fn pop(&mut self) -> T {
        let chunk = self.0.last_mut().expect("there is an item");
        let item = chunk.pop().expect("no chunk is empty");
        self.0.pop_if(|chunk| chunk.is_empty());
        item
    }
}
