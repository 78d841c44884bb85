//! The items that are waiting, in a queue for each key, and which of them may start next.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;

use super::gate::Gate;
use crate::clock::{NEVER, Nanos};

/// An item on its way through the run.
pub(super) struct Task<T, K, E> {
    pub(super) index: u64,
    pub(super) item: T,
    pub(super) key: K,
    pub(super) cost: u64,
    pub(super) attempts: u32,
    pub(super) failures: u32,
    pub(super) throttles: u32,
    /// The gate's wave when the present attempt started.
    pub(super) wave: u64,
    /// Kept while a retry is awaited, in case the run stops first.
    pub(super) last_error: Option<E>,
}

/// A time, made unique by a serial number.
type Timer = (Nanos, u64);

enum Wake<T, K, E> {
    Lane(K),
    Retry(Task<T, K, E>),
}

struct Lane<T, K, E> {
    gate: Gate,
    queue: VecDeque<Task<T, K, E>>,
    running: usize,
    backing_off: usize,
    listed: bool,
    timer: Option<Timer>,
}

/// A run without keys has one lane, whose gate lets everything through.
pub(super) struct Lanes<T, K, E> {
    lanes: HashMap<K, Lane<T, K, E>>,
    /// Lanes that may be able to start something, in turn. Only `next_cost` finds out.
    ready: VecDeque<K>,
    timers: BTreeMap<Timer, Wake<T, K, E>>,
    serial: u64,
    per_key: usize,
    /// Tasks in a lane's queue.
    pub(super) queued: usize,
    pub(super) backing_off: usize,
    pub(super) running: usize,
}

impl<T, K: Clone + Eq + Hash, E> Lanes<T, K, E> {
    pub(super) fn new(per_key: usize) -> Self {
        let (lanes, ready, timers) = Default::default();
        Self { lanes, ready, timers, serial: 0, per_key, queued: 0, backing_off: 0, running: 0 }
    }

    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn next_timer(&self) -> Nanos {
        self.timers.first_key_value().map_or(NEVER, |((time, _), _)| *time)
    }

    /// The key's lane, which is listed for `next_cost` to look at again.
    fn touch(&mut self, key: &K) -> Option<&mut Lane<T, K, E>> {
        let lane = self.lanes.get_mut(key)?;
        if let Some(timer) = lane.timer.take() {
            self.timers.remove(&timer);
        }
        if !std::mem::replace(&mut lane.listed, true) {
            self.ready.push_back(key.clone());
        }
        Some(lane)
    }

    fn set_timer(&mut self, time: Nanos, wake: Wake<T, K, E>) -> Timer {
        self.serial += 1;
        self.timers.insert((time, self.serial), wake);
        (time, self.serial)
    }

    /// Queues a new task. `fresh` is the gate for a key that has no lane.
    pub(super) fn add(&mut self, task: Task<T, K, E>, fresh: &Gate) {
        self.queued += 1;
        let lane = self.lanes.entry(task.key.clone()).or_insert_with(|| Lane {
            gate: fresh.clone(),
            queue: VecDeque::new(),
            running: 0,
            backing_off: 0,
            listed: false,
            timer: None,
        });
        let first = lane.queue.is_empty().then(|| task.key.clone());
        lane.queue.push_back(task);
        if let Some(key) = first {
            self.touch(&key);
        }
    }

    /// Puts a task back in its lane, in input order, which is ahead of those that have not run.
    pub(super) fn put_back(&mut self, task: Task<T, K, E>) {
        self.queued += 1;
        if let Some(lane) = self.touch(&task.key) {
            lane.queue.insert(lane.queue.partition_point(|other| other.index < task.index), task);
        }
    }

    pub(super) fn retry_at(&mut self, time: Nanos, task: Task<T, K, E>) {
        self.backing_off += 1;
        if let Some(lane) = self.lanes.get_mut(&task.key) {
            lane.backing_off += 1;
        }
        self.set_timer(time, Wake::Retry(task));
    }

    fn fire_timers(&mut self, now: Nanos) {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            match timer.remove() {
                Wake::Lane(key) => _ = self.touch(&key),
                Wake::Retry(task) => {
                    self.backing_off -= 1;
                    if let Some(lane) = self.lanes.get_mut(&task.key) {
                        lane.backing_off -= 1;
                    }
                    self.put_back(task);
                }
            }
        }
    }

    /// The cost of the next task that its own key allows to start. Lanes that are blocked leave
    /// the list until a timer or a job's end brings them back, and idle ones are forgotten.
    pub(super) fn next_cost(&mut self, now: Nanos) -> Option<u64> {
        self.fire_timers(now);
        loop {
            let lane = self.lanes.get_mut(self.ready.front()?)?;
            let due = match lane.queue.front() {
                Some(task) if lane.running < self.per_key => match lane.gate.due(now, task.cost) {
                    due if due <= now => return Some(task.cost),
                    due => due,
                },
                None if lane.running + lane.backing_off == 0 => lane.gate.rests_at(),
                _ => NEVER,
            };
            lane.listed = false;
            let key = self.ready.pop_front()?;
            if due <= now {
                self.lanes.remove(&key);
            } else if due < NEVER {
                let timer = self.set_timer(due, Wake::Lane(key.clone()));
                self.lanes.get_mut(&key)?.timer = Some(timer);
            }
        }
    }

    /// Removes the task that `next_cost` has just found, and sends its lane to the back.
    pub(super) fn pop(&mut self) -> Option<Task<T, K, E>> {
        let task = self.lanes.get_mut(self.ready.front()?)?.queue.pop_front()?;
        self.ready.rotate_left(1);
        self.queued -= 1;
        Some(task)
    }

    /// Counts a job of this key as running, and returns the key's gate.
    pub(super) fn enter(&mut self, key: &K) -> Option<&mut Gate> {
        self.running += 1;
        let lane = self.lanes.get_mut(key)?;
        lane.running += 1;
        Some(&mut lane.gate)
    }

    /// The reverse of `enter`.
    pub(super) fn leave(&mut self, key: &K) -> Option<&mut Gate> {
        self.running -= 1;
        let lane = self.touch(key)?;
        lane.running -= 1;
        Some(&mut lane.gate)
    }

    /// Removes the waiting tasks of one key, or of all, in input order.
    pub(super) fn drain(&mut self, only: Option<&K>) -> Vec<Task<T, K, E>> {
        let chosen = |key: &K| only.is_none_or(|only| only == key);
        let mut tasks = Vec::new();
        for (_, lane) in self.lanes.iter_mut().filter(|(key, _)| chosen(key)) {
            self.queued -= lane.queue.len();
            self.backing_off -= std::mem::take(&mut lane.backing_off);
            tasks.extend(lane.queue.drain(..));
        }
        for (timer, wake) in std::mem::take(&mut self.timers) {
            match wake {
                Wake::Retry(task) if chosen(&task.key) => tasks.push(task),
                wake => _ = self.timers.insert(timer, wake),
            }
        }
        tasks.sort_by_key(|task| task.index);
        tasks
    }
}
