//! The event log and the history: recording, looking back, summing up and forgetting. Reads go from the newest
//! row backwards, so old ones cost nothing.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use rusqlite::{Row, named_params};
use serde::{Deserialize, Serialize};

use super::claims;
use super::claims::COLUMNS;
use super::columns::{Json, Millis};
use super::tx::Tx;
use crate::error::{Code, Result};
use crate::model::{
    Claim, Class, DeviceId, Event, Label, NameGlob, Need, Obstacle, PastHold, PastPause, PastRequest,
    Timestamp, Wait, WaiterId,
};

const PAGE: u32 = 1000;
const PRUNE_BATCH: u32 = 500;
/// An estimate is made from the last claims, and only if at least `ENOUGH` of them are of the class.
const RECENT: u32 = 200;
const ENOUGH: usize = 5;

#[derive(Default)]
pub struct Filter {
    /// An id or a name.
    pub device: Option<DeviceId>,
    pub class: Option<Class>,
    pub label: Option<NameGlob>,
    /// Takes in whatever was still going on then.
    pub since: Option<Timestamp>,
    pub limit: Option<u32>,
}

/// A wait that ended with no device.
#[derive(Serialize)]
pub struct GaveUp {
    pub at: Timestamp,
    #[serde(flatten)]
    pub wait: FailedWait,
}

#[derive(Serialize, Deserialize)]
pub struct FailedWait {
    pub label: Label,
    pub needs: Vec<String>,
    pub why: String,
    pub since: Timestamp,
    pub waited_ms: u64,
    pub in_the_way: Vec<Obstacle>,
}

/// How far a reader has come in one of the history's two lists. They are read a page at a time, so
/// that neither memory nor a slow reader's hold on the `-wal` grows with them.
pub struct Bookmark {
    /// The time and number of the last row that was read.
    last: (Timestamp, i64),
    /// The oldest claim that may match, once that has been looked up.
    oldest: Option<i64>,
    rows_left: u32,
}

impl Bookmark {
    pub fn at_start(filter: &Filter) -> Self {
        Self {
            last: (Timestamp(i64::MAX), i64::MAX),
            oldest: None,
            rows_left: filter.limit.unwrap_or(u32::MAX),
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.rows_left == 0
    }

    fn turn<T>(&mut self, page: Vec<T>) -> Vec<T> {
        self.rows_left = if page.len() < PAGE as usize { 0 } else { self.rows_left - PAGE };
        page
    }
}

impl Tx<'_> {
    /// The next page, newest first.
    pub fn claim_history(&self, filter: &Filter, bookmark: &mut Bookmark) -> Result<Vec<Claim>> {
        if let (None, Some(since)) = (bookmark.oldest, filter.since) {
            bookmark.oldest = Some(self.first_claim_live_since(since)?);
        }
        let (first, last, limit) =
            (bookmark.oldest.unwrap_or(0), bookmark.last.1, bookmark.rows_left.min(PAGE));
        let sql = format!(
            "SELECT {COLUMNS}, seq FROM claims
             WHERE seq >= :first AND seq < :last AND coalesce(ended_at >= :since, true)
               AND (:device IS NULL OR same_name(udid, :device) OR same_name(device, :device))
               AND (:class IS NULL OR class = :class)
               AND (:label IS NULL OR matches_glob(label, :label))
             ORDER BY seq DESC LIMIT :limit"
        );
        let values = named_params! {
            ":first": first,
            ":last": last,
            ":since": filter.since,
            ":device": filter.device,
            ":class": filter.class,
            ":label": filter.label.as_ref().map(NameGlob::to_string),
            ":limit": limit,
        };
        let page = self.rows(&sql, values, |row| {
            bookmark.last.1 = row.get(row.as_ref().column_count() - 1)?;
            claims::read(row)
        })?;
        Ok(bookmark.turn(page))
    }

    /// The row before which every claim had ended by `since`.
    fn first_claim_live_since(&self, since: Timestamp) -> Result<i64> {
        // The plus signs keep the planner on the two indexes. It would rather walk the whole table in order.
        let sql = "SELECT min(seq) FROM (SELECT +seq AS seq FROM claims WHERE ended_at >= :time
                                         UNION ALL SELECT +seq FROM claims WHERE ended_at IS NULL)";
        Ok(self.first(sql, named_params! { ":time": since }, |row| row.get(0))?.flatten().unwrap_or(i64::MAX))
    }

    /// The next page, newest first. A device matches the waits that found it held.
    pub fn waits_given_up(&self, filter: &Filter, bookmark: &mut Bookmark) -> Result<Vec<GaveUp>> {
        let ((last_at, last), limit) = (bookmark.last, bookmark.rows_left.min(PAGE));
        let sql = "SELECT at, detail, seq FROM events
                   WHERE kind = 'gave_up' AND at BETWEEN :since AND :last_at AND (at < :last_at OR seq < :last)
                     AND (:device IS NULL OR EXISTS (
                          SELECT 1 FROM json_each(detail, '$.in_the_way') AS obstacle
                          JOIN claims ON claims.id = obstacle.value ->> 'claim_id'
                          WHERE same_name(claims.udid, :device) OR same_name(claims.device, :device)))
                     AND (:class IS NULL OR EXISTS (
                          SELECT 1 FROM json_each(detail, '$.needs') WHERE instr(value || ',', :class || ',') = 1))
                     AND (:label IS NULL OR matches_glob(detail ->> 'label', :label))
                   ORDER BY at DESC, seq DESC LIMIT :limit";
        let values = named_params! {
            ":last_at": last_at,
            ":last": last,
            ":since": filter.since.unwrap_or(Timestamp(i64::MIN)),
            ":device": filter.device,
            ":class": filter.class,
            ":label": filter.label.as_ref().map(NameGlob::to_string),
            ":limit": limit,
        };
        let page = self.rows(sql, values, |row| {
            bookmark.last = (row.get("at")?, row.get("seq")?);
            Ok(GaveUp { at: bookmark.last.0, wait: row.get::<_, Json<_>>("detail")?.0 })
        })?;
        Ok(bookmark.turn(page))
    }

    /// The median length of recent claims in the class, if there are enough.
    pub fn typical_hold(&self, class: &Class) -> Result<Option<Duration>> {
        let sql = "SELECT held_ms FROM (SELECT class, held_ms FROM claims ORDER BY seq DESC LIMIT :recent)
                   WHERE held_ms IS NOT NULL AND class = :class ORDER BY held_ms";
        let holds = self
            .rows(sql, named_params! { ":class": class, ":recent": RECENT }, |row| row.get::<_, Millis>(0))?;
        Ok((holds.len() >= ENOUGH).then(|| holds[holds.len() / 2].0))
    }

    pub fn count_ended_before(&self, time: Timestamp) -> Result<usize> {
        let count = self.first(
            "SELECT count(*) FROM claims WHERE ended_at < :time",
            named_params! { ":time": time },
            |row| row.get(0),
        )?;
        Ok(count.map_or(0, |count: u32| count as usize))
    }

    /// Deletes a few of the claims that ended before `time`, and gives how many.
    pub fn prune_claims(&self, time: Timestamp) -> Result<usize> {
        let sql =
            "DELETE FROM claims WHERE seq IN (SELECT seq FROM claims WHERE ended_at < :time LIMIT :batch)";
        self.execute(sql, named_params! { ":time": time, ":batch": PRUNE_BATCH })
    }

    /// The first event from `time` on, or else the last, which must stay so that `seq` never starts again.
    pub fn first_event_to_keep(&self, time: Timestamp, now: Timestamp) -> Result<i64> {
        let sql =
            "SELECT coalesce((SELECT seq FROM events WHERE at BETWEEN :time AND :now ORDER BY seq LIMIT 1),
                                   max(seq), 0) FROM events";
        Ok(self.first(sql, named_params! { ":time": time, ":now": now }, |row| row.get(0))?.unwrap_or(0))
    }

    /// Deletes a few of the events before `first_kept`, and gives how many. A claim that stays keeps
    /// its own, but for its renewals, which a long-lived claim would pile up for ever.
    pub fn prune_events(&self, first_kept: i64) -> Result<usize> {
        let sql = "DELETE FROM events WHERE seq IN (
                       SELECT seq FROM events
                       WHERE seq < :first_kept
                         AND (kind = 'renewed' OR NOT EXISTS (SELECT 1 FROM claims WHERE id = claim_id))
                       LIMIT :batch)";
        self.execute(sql, named_params! { ":first_kept": first_kept, ":batch": PRUNE_BATCH })
    }
}

impl Tx<'_> {
    pub fn record(&self, at: Timestamp, event: &Event) -> Result<()> {
        let sql = "INSERT INTO events (at, kind, claim_id, udid, class, detail)
                   VALUES (:at, :kind, :claim, :udid, :class, :detail)";
        let Event { kind, claim, device, class, detail } = event;
        let values = named_params! {
            ":at": at, ":kind": kind, ":claim": claim, ":udid": device, ":class": class, ":detail": Json(detail),
        };
        self.execute(sql, values).map(drop)
    }
}

/// How long a claim has been held. A live one that no process holds counts only up to its deadline.
const HELD_MS: &str = "coalesce(held_ms, iif(holder IS NULL, min(expires_at, :now), :now) - created_at)";

/// One claim, as a request with that one hold.
struct GrantedClaim {
    request_id: Option<WaiterId>,
    class: Class,
    request: PastRequest,
}

/// The needs that have been read so far, by their JSON.
type KnownNeeds = HashMap<String, Option<Rc<[Need]>>>;

impl Tx<'_> {
    /// The requests that held or waited for a device at some time since `since`, but for those still waiting.
    pub fn past_requests(&self, since: Timestamp, now: Timestamp) -> Result<Vec<PastRequest>> {
        let sql = format!(
            "SELECT request_id, class, needs, priority, passed_rank NOT NULL, wait_limit_ms, created_at, waited_ms,
                    udid, {HELD_MS}, ended_at IS NULL
             FROM claims WHERE seq >= :first AND coalesce(ended_at >= :since, true) ORDER BY seq"
        );
        let values =
            named_params! { ":first": self.first_claim_live_since(since)?, ":since": since, ":now": now };
        let mut known = KnownNeeds::new();
        let mut requests = group(self.rows(&sql, values, |row| read_claim(row, &mut known))?);
        requests.append(&mut self.requests_given_up(since)?);
        Ok(requests)
    }

    fn requests_given_up(&self, since: Timestamp) -> Result<Vec<PastRequest>> {
        let sql =
            "SELECT detail -> 'needs', detail ->> 'priority', detail ->> 'since', detail ->> 'waited_ms'
                   FROM events WHERE kind = 'gave_up' AND at >= :since";
        let read = |row: &Row| {
            let needs: Vec<String> = row.get::<_, Json<_>>(0).ok()?.0;
            let arrived: Timestamp = row.get::<_, String>(2).ok()?.parse().ok()?;
            let waited = row.get::<_, Millis>(3).ok()?.0;
            // A name with a comma in it can't be read back, but its class can.
            let read_need =
                |text: &String| text.parse().or_else(|_| text.split(',').next().unwrap_or("").parse()).ok();
            Some(PastRequest {
                needs: needs.iter().map(read_need).collect::<Option<_>>()?,
                has_known_needs: true,
                priority: row.get(1).unwrap_or_default(),
                passed_others: false,
                limit: Wait(waited),
                arrived,
                left_queue: arrived + waited,
                holds: Vec::new(),
            })
        };
        Ok(self
            .rows(sql, named_params! { ":since": since }, |row| Ok(read(row)))?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Every pause on record. One that is still in force lasts until `now`.
    pub fn past_pauses(&self, now: Timestamp) -> Result<Vec<PastPause>> {
        let sql = "SELECT class, at, resumed_at FROM (
                       SELECT kind, class, at, lead(at, 1, :now) OVER (PARTITION BY class ORDER BY seq) AS resumed_at
                       FROM events WHERE kind IN ('paused', 'resumed'))
                   WHERE kind = 'paused'";
        self.rows(sql, named_params! { ":now": now }, |row| {
            Ok(PastPause { class: row.get(0)?, during: row.get(1)?..row.get(2)? })
        })
    }
}

fn read_claim(row: &Row, known: &mut KnownNeeds) -> rusqlite::Result<GrantedClaim> {
    let (class, granted): (Class, Timestamp) = (row.get(1)?, row.get(6)?);
    let needs = row.get::<_, Option<String>>(2)?.and_then(|json| {
        let parse = |json: &String| serde_json::from_str::<Vec<Need>>(json).ok().map(Rc::from);
        known.entry(json).or_insert_with_key(parse).clone()
    });
    let request = PastRequest {
        has_known_needs: needs.is_some(),
        needs: needs.unwrap_or_else(|| Rc::from([Need::any(class.clone())])),
        priority: row.get(3).unwrap_or_default(),
        passed_others: row.get(4)?,
        limit: row.get::<_, Option<Millis>>(5)?.map_or(Wait::FOREVER, |limit| Wait(limit.0)),
        arrived: granted - row.get::<_, Millis>(7)?.0,
        left_queue: granted,
        holds: vec![PastHold {
            device: row.get(8)?,
            length: row.get::<_, Millis>(9)?.0,
            is_live: row.get(10)?,
        }],
    };
    Ok(GrantedClaim { request_id: row.get(0)?, class, request })
}

/// Joins the claims that were granted together. They are next to each other, in the order of the needs.
fn group(claims: Vec<GrantedClaim>) -> Vec<PastRequest> {
    let (mut requests, mut claims) = (Vec::with_capacity(claims.len()), claims.into_iter());
    while let Some(GrantedClaim { request_id, class, mut request }) = claims.next() {
        let others = request.needs.len().saturating_sub(1);
        let is_same_grant = |other: &GrantedClaim| {
            other.request_id == request_id && other.request.left_queue == request.left_queue
        };
        if claims.as_slice().get(..others).is_some_and(|others| others.iter().all(is_same_grant)) {
            request.holds.extend(claims.by_ref().take(others).flat_map(|other| other.request.holds));
        } else {
            // Some of the request's claims ended before the period.
            request.needs = Rc::from([Need::any(class)]);
        }
        requests.push(request);
    }
    requests
}

/// How one class was used in a period.
#[derive(Serialize, Deserialize)]
pub struct Usage {
    /// Those granted in the period.
    pub claims: u64,
    /// Only the part of each claim that lies in the period.
    pub held_ms: u64,
    pub wait_median_ms: Option<u64>,
    pub wait_p95_ms: Option<u64>,
    pub wait_worst_ms: Option<u64>,
    pub waited_total_ms: u64,
    pub refused: u64,
    pub gave_up: u64,
    /// Of the grants, the share whose device was running already.
    pub warm_share: Option<f64>,
    pub end_reasons: BTreeMap<String, u64>,
    pub top_labels: Vec<LabelUsage>,
}

#[derive(Serialize, Deserialize)]
pub struct LabelUsage {
    pub label: Label,
    pub claims: u64,
    pub held_ms: u64,
}

impl Tx<'_> {
    /// When the oldest claim on record was made.
    pub fn history_begins(&self) -> Result<Option<Timestamp>> {
        self.first("SELECT created_at FROM claims ORDER BY seq LIMIT 1", [], |row| row.get(0))
    }

    /// The classes that had a claim at some time since `since`.
    pub fn classes_used(&self, since: Timestamp) -> Result<Vec<Class>> {
        let sql = "SELECT DISTINCT class FROM claims WHERE seq >= :first
                   AND coalesce(ended_at >= :since, true) ORDER BY class";
        self.rows(
            sql,
            named_params! { ":first": self.first_claim_live_since(since)?, ":since": since },
            |row| row.get(0),
        )
    }

    pub fn usage(&self, class: &Class, since: Timestamp, now: Timestamp) -> Result<Usage> {
        // Percentiles are by nearest rank.
        let sql = format!("
            WITH period AS MATERIALIZED (
                SELECT label, end_reason, waited_ms, warm, created_at >= :since AS is_new,
                       max(0, created_at + {HELD_MS} - max(created_at, :since)) AS held
                FROM claims WHERE seq >= :first AND class = :class AND coalesce(ended_at >= :since, true)),
            waits AS MATERIALIZED (
                SELECT waited_ms, cume_dist() OVER (ORDER BY waited_ms) AS share FROM period WHERE is_new)
            SELECT json_object(
                'claims', (SELECT count(*) FROM waits),
                'held_ms', (SELECT coalesce(sum(held), 0) FROM period),
                'wait_median_ms', (SELECT min(waited_ms) FROM waits WHERE share >= 0.5),
                'wait_p95_ms', (SELECT min(waited_ms) FROM waits WHERE share >= 0.95),
                'wait_worst_ms', (SELECT max(waited_ms) FROM waits),
                'waited_total_ms', (SELECT coalesce(sum(waited_ms), 0) FROM waits),
                'refused', (SELECT count(*) FROM events WHERE kind = 'refused' AND at >= :since AND class = :class),
                'gave_up', (SELECT count(*) FROM events WHERE kind = 'gave_up' AND at >= :since AND class = :class),
                'warm_share', (SELECT avg(warm) FROM period WHERE is_new AND :can_boot),
                'end_reasons', json((SELECT json_group_object(end_reason, claims) FROM (
                    SELECT end_reason, count(*) AS claims FROM period WHERE end_reason IS NOT NULL GROUP BY 1))),
                'top_labels', json((SELECT json_group_array(json_object('label', label, 'claims', claims, 'held_ms', held))
                    FROM (SELECT label, count(*) AS claims, sum(held) AS held FROM period
                          GROUP BY label ORDER BY held DESC, label LIMIT 5))))");
        let values = named_params! {
            ":first": self.first_claim_live_since(since)?,
            ":class": class,
            ":since": since,
            ":now": now,
            ":can_boot": class.can_boot(),
        };
        let usage = self.first(&sql, values, |row| row.get::<_, Json<_>>(0))?;
        usage.map(|usage| usage.0).ok_or_else(|| Code::Internal.because("the sums gave no row"))
    }
}
