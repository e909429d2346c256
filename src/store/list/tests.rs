//! A vector is the judge of a list.

use fastrand::Rng;

use super::*;
use crate::store::{Savepoint, Tx};

type Model = Vec<Vec<u8>>;

/// Elements with every kind of tag, the shortest first. The empty one has the tag of a missing item.
fn elements() -> Model {
    let numbers = [0, 85, 86, -1, 300, i64::MIN].map(|number| number.to_string().into_bytes());
    let strings = [1, 20, 159, 160, 4088, 4089, 65_535, 65_536].map(|len| vec![b'x'; len]);
    [Vec::new()].into_iter().chain(numbers).chain(strings).collect()
}

fn change(tx: &mut Tx, model: &mut Model, rng: &mut Rng, elements: &[Vec<u8>], usual_len: usize) {
    let (end, len) = (if rng.bool() { End::Left } else { End::Right }, model.len());
    let (element, at) = (rng.choice(elements).unwrap(), rng.usize(..len.max(1)));
    let kind = if len < usual_len { 0 } else { rng.u8(..6) };
    let edited = tx.edit::<List, _>(b"l", |list| match kind {
        0 => {
            for _ in 0..=rng.usize(..usual_len) {
                let element = rng.choice(elements).unwrap();
                list.push(end, element);
                model.insert(end.edge(model.len()), element.clone());
            }
        }
        1 => list.pop(end, at / 2 + 1, |taken| {
            assert!(*taken.bytes() == model.remove(end.position(0, model.len())));
        }),
        2 => {
            list.set(at, element);
            model[at].clone_from(element);
        }
        3 | 4 => {
            assert!(list.insert(end, &model[at], element));
            let pivot = model.iter().position(|other| *other == model[at]).unwrap();
            model.insert(pivot + end.edge(1), element.clone());
        }
        _ => {
            let positions = (0..len).map(|depth| end.position(depth, len));
            let mut found = Vec::from_iter(positions.filter(|&it| model[it] == *element).take(at));
            assert_eq!(list.remove(end, element, at), found.len());
            found.sort_unstable();
            found.into_iter().rev().for_each(|at| _ = model.remove(at));
        }
    });
    edited.unwrap();
}

fn check(list: &List, model: &Model, rng: &mut Rng) {
    let owned = |element: Text<'_>| element.bytes().to_vec();
    let chunks = (0..list.0.count()).map(|at| list.0.get(at));
    assert!(chunks.clone().all(|chunk| chunk.len() == 1 || fits(chunk.len(), chunk.size())));
    assert!(chunks.flat_map(Chunk::iter).rev().map(owned).eq(model.iter().rev().cloned()));
    for start in [0, rng.usize(..=model.len())] {
        assert!(list.range(start..model.len()).map(owned).eq(model[start..].iter().cloned()));
    }
}

#[test]
fn a_list_matches_its_model_from_both_ends_as_it_changes_and_rolls_back() {
    let all = elements();
    for (seed, kinds, usual_len) in [(1, 15, 1), (2, 15, 12), (3, 11, 200), (4, 4, 1500)] {
        let (mut rng, mut tx, mut model) = (Rng::with_seed(seed), Tx::new(1, 0), Model::new());
        for _ in 0..150 {
            let before = model.clone();
            (0..4).for_each(|_| change(&mut tx, &mut model, &mut rng, &all[..kinds], usual_len));
            if rng.u8(..4) == 0 {
                tx.roll_back_to(Savepoint::start());
                model = before;
            }
            tx.commit();
            check(tx.get(b"l").unwrap().unwrap_or(List::empty()), &model, &mut rng);
        }
    }
}

#[test]
fn a_short_element_costs_one_byte() {
    let list: List = std::iter::repeat_n(Text::Bytes(&[b'x'; 20]), 30).collect();
    assert_eq!(list.memory_usage(), 3 + 30 * 21);
}
