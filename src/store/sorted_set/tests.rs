//! A sorted list is the judge of both forms.

use fastrand::Rng;

use super::*;
use crate::store::{Savepoint, Tx};

type Model = Vec<(Vec<u8>, f64)>;

const SCORES: [f64; 12] = [
    f64::NEG_INFINITY,
    -36028797018963968.0,
    -129.0,
    -128.0,
    0.1,
    127.0,
    128.0,
    1.8e12,
    36028797018963968.0,
    9223372036854775808.0,
    1e300,
    f64::INFINITY,
];

fn owned<'a>(items: impl Iterator<Item = Item<'a>>) -> Model {
    items.map(|(member, score)| (member.to_vec(), score)).collect()
}

fn some_ranks(rng: &mut Rng, len: usize, longest: usize) -> Range<usize> {
    let start = rng.usize(..=len);
    start..len.min(start + rng.usize(..=longest))
}

fn change(tx: &mut Tx, model: &mut Model, rng: &mut Rng, names: usize, grows: bool) {
    let name = rng.usize(..names);
    let member =
        name.to_string().repeat(if name.is_multiple_of(7) { name % 11 } else { 1 }).into_bytes();
    let score = if rng.u8(..4) == 0 { rng.choice(SCORES).unwrap() } else { rng.i8(..).into() };
    let rank = model.iter().position(|item| item.0 == member);
    let edited = tx.edit::<SortedSet, _>(b"z", |set| match rng.u8(..if grows { 100 } else { 5 }) {
        0 => {
            let longest = if grows || rng.u8(..40) > 0 { 30 } else { model.len() };
            let ranks = some_ranks(rng, model.len(), longest);
            set.remove_ranks(ranks.clone());
            model.drain(ranks);
        }
        1..4 => assert_eq!(set.remove(&member), rank.map(|rank| model.remove(rank)).is_some()),
        _ => {
            let old = rank.map(|rank| model.remove(rank).1);
            assert_eq!(set.update(&member, |_| Some(score)), old != Some(score));
            let at = model.partition_point(|item| precedes((&item.0, item.1), (&member, score)));
            model.insert(at, (member, score));
        }
    });
    edited.unwrap();
}

fn check(set: &SortedSet, model: &Model, rng: &mut Rng) {
    assert_eq!(owned(set.iter()), *model);
    let ranks = some_ranks(rng, model.len(), 40);
    let mut backwards = owned(set.range(ranks.clone(), Direction::Descending));
    backwards.reverse();
    assert_eq!(backwards, model[ranks.clone()]);
    for rank in ranks {
        let (member, score) = (&model[rank].0, model[rank].1);
        assert_eq!(set.rank(member), Some((rank, score)));
        let lower = model.partition_point(|item| item.1 < score);
        assert_eq!(set.count_scores(|other| other < score), lower);
        let from_the_top = set.range(0..set.len(), Direction::Descending).nth(set.len() - 1 - rank);
        assert_eq!([set.iter().nth(rank), from_the_top], [Some((&member[..], score)); 2]);
    }
}

#[test]
fn a_set_matches_its_model_as_it_grows_shrinks_and_rolls_back() {
    let empty = SortedSet::default();
    for (seed, names, units) in [(1, 20, 20), (2, 200, 30), (3, 5000, 150)] {
        let (mut rng, mut tx, mut model) = (Rng::with_seed(seed), Tx::new(1, 0), Model::new());
        let mut largest = 0;
        for unit in 0..4 * units {
            let before = model.clone();
            let encoding = tx.get(b"z").unwrap().map(SortedSet::encoding);
            (0..25)
                .for_each(|_| change(&mut tx, &mut model, &mut rng, names, unit / units % 2 == 0));
            if rng.u8(..5) == 0 {
                tx.roll_back_to(Savepoint::start());
                assert_eq!(tx.get(b"z").unwrap().map(SortedSet::encoding), encoding);
                model = before;
            }
            tx.commit();
            check(tx.get(b"z").unwrap().unwrap_or(&empty), &model, &mut rng);
            largest = largest.max(model.len());
        }
        assert!(largest > names / 5, "only {largest} members");
    }
}

#[test]
fn a_set_that_shrinks_gives_its_memory_back() {
    let mut set: SortedSet = (0..20_000).map(|n| (format!("member:{n:07}"), n.into())).collect();
    set.remove_ranks(0..19_990, |_| {});
    assert_eq!(set.rank(b"member:0019999"), Some((9, 19_999.0)));
    assert!(set.memory_usage() < 10_000, "{}", set.memory_usage());
}
