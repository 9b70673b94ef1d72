//! Checkpoints, which bound the work of recovery, and the retention of the log.

use vdb_model::write::Marker;
use vdb_model::{Result, Value};

use super::health::Health;
use super::subject::Subject;
use super::{fault, log, settings, with_writer};

/// Folds a sound source's markers into its floor, and drops its old entries. Gives the serial up to
/// which it holds everything, or `None` if that is all.
pub fn run(subject: &Subject) -> Result<Option<i64>> {
    let _recoverer = subject.lock(false)?;
    let (look, source) = (subject.look()?, subject.identity.id);
    if look.health() != Health::Sound || !look.diagnosis.complete {
        let lacked = look
            .diagnosis
            .missing
            .first()
            .map_or(i64::MAX, |entry| entry.serial - 1);
        return Ok(Some(look.survey.checkpoint.min(lacked)));
    }
    if let Some(serial) = look.diagnosis.checkpoint {
        if subject.marked {
            let floor = Marker {
                source,
                serial,
                txn: Marker::FLOOR,
            };
            subject.transact(&subject.link, || {
                with_writer(&subject.link, |writer| {
                    writer
                        .unmark(source, serial)
                        .and_then(|()| writer.mark(&[floor]))
                })
            })?;
        }
        fault::point("raise_floor");
        let sql =
            "UPDATE vdb.log_source SET checkpoint = $2 WHERE id = $1::uuid AND checkpoint < $2";
        log::execute(sql, &[log::uuid(source), Value::Int(serial)]);
    }
    prune(log::uuid(source));
    Ok(None)
}

/// Drops the old entries of servers that are gone.
pub fn prune_retired() {
    log::query("SELECT id FROM vdb.log_source WHERE server IS NULL", &[])
        .into_iter()
        .flatten()
        .for_each(prune);
    log::execute(
        "DELETE FROM vdb.log_source s WHERE server IS NULL
           AND NOT EXISTS (SELECT FROM vdb.log_entry WHERE source = s.id)
           AND NOT EXISTS (SELECT FROM vdb.log_resolution WHERE source = s.id)",
        &[],
    );
}

/// Drops the resolved entries before the first that retention keeps, so that the log has no gaps.
fn prune(source: Value<'_>) {
    log::execute(
        "WITH oldest AS (SELECT clock_timestamp() - $2 * interval '1 second' AS kept),
         bound AS (
             SELECT least(CASE WHEN server IS NOT NULL THEN checkpoint END, 9223372036854775807,
                          (SELECT serial - 1 FROM vdb.log_entry WHERE source = s.id AND time >= kept ORDER BY serial LIMIT 1)) AS last
             FROM vdb.log_source s, oldest WHERE id = $1::uuid),
         entries AS (DELETE FROM vdb.log_entry WHERE source = $1::uuid AND serial <= (SELECT last FROM bound)
                     RETURNING serial, txn, part, marked, records IS NULL AS chunked),
         chunks AS (DELETE FROM vdb.log_chunk WHERE (txn, part) IN (SELECT txn, part FROM entries WHERE chunked)),
         files AS (DELETE FROM vdb.log_file WHERE source = $1::uuid AND serial <= (SELECT last FROM bound)),
         resolutions AS (DELETE FROM vdb.log_resolution
                         WHERE source = $1::uuid AND serial <= (SELECT last FROM bound) AND time < (SELECT kept FROM oldest))
         UPDATE vdb.log_source SET pruned = dropped.last FROM (SELECT max(serial) AS last FROM entries WHERE marked) dropped
         WHERE id = $1::uuid AND dropped.last > pruned",
        &[source, Value::Int(settings::LOG_RETENTION.get().into())],
    );
}
