//! Requests kept for later, as in a MULTI queue, without an allocation for each argument.

/// A list of requests in one flat buffer.
#[derive(Clone, Debug, Default)]
pub struct PackedRequests {
    bytes: Vec<u8>,
    /// For each request: its argument count, then each argument's length.
    lengths: Vec<usize>,
    count: usize,
}

impl PackedRequests {
    /// A list of just this request.
    pub fn of(args: &[impl AsRef<[u8]>]) -> Self {
        let mut packed = Self::default();
        packed.push(args);
        packed
    }

    #[inline]
    pub fn push(&mut self, args: &[impl AsRef<[u8]>]) {
        self.lengths.push(args.len());
        for arg in args {
            self.lengths.push(arg.as_ref().len());
            self.bytes.extend_from_slice(arg.as_ref());
        }
        self.count += 1;
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The bytes that it has allocated.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.lengths.capacity() * size_of::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The bytes that a request would take in the list, bookkeeping included.
    #[inline]
    pub fn size_of(args: &[&[u8]]) -> usize {
        args.iter().fold(size_of::<usize>() * (1 + args.len()), |size, arg| size + arg.len())
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.lengths.clear();
        self.count = 0;
    }

    /// Each request, as an iterator over its arguments.
    pub fn iter(&self) -> impl Iterator<Item = impl ExactSizeIterator<Item = &[u8]>> {
        let (mut lengths, mut bytes) = (&self.lengths[..], &self.bytes[..]);
        std::iter::from_fn(move || {
            let count = *lengths.split_off_first()?;
            let own_lengths = lengths.split_off(..count)?;
            let mut own_bytes = bytes.split_off(..own_lengths.iter().sum::<usize>())?;
            Some(own_lengths.iter().map(move |&len| own_bytes.split_off(..len).unwrap_or_default()))
        })
    }
}
