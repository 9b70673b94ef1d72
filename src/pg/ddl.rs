//! What defining sources takes: the validator and import callbacks, roles, and care with secrets.

use std::ptr::{null, null_mut};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Oid};
use vdb_model::{Options, Result, Scope};

use super::call::sql_function;
use super::{Call, OrRaise, catalog, list, text};
use crate::fdw::{import, validator};

sql_function!(vdb_validator);
fn vdb_validator(call: &mut Call) -> Result<()> {
    // SAFETY: the first argument is a text[] of options, and the function is strict.
    let options = unsafe {
        let array = (*call.info).args.as_slice(1)[0].value;
        catalog::options(pg_sys::untransformRelOptions(array))
    };
    let scope = match call.oid(1) {
        Some(pg_sys::ForeignServerRelationId) => Some(Scope::Server),
        Some(pg_sys::UserMappingRelationId) => Some(Scope::Mapping),
        Some(pg_sys::ForeignTableRelationId) => Some(Scope::Table),
        Some(pg_sys::AttributeRelationId) => Some(Scope::Column),
        _ => None,
    };
    validator::validate(&options, scope)?;
    call.result = Some(0.into());
    Ok(())
}

/// The import runs its statements itself, since those that it may return cannot make comments or types.
#[pg_guard]
pub(super) unsafe extern "C-unwind" fn import_foreign_schema(
    statement: *mut pg_sys::ImportForeignSchemaStmt,
    server: Oid,
) -> *mut pg_sys::List {
    use pg_sys::ImportForeignSchemaType::{FDW_IMPORT_SCHEMA_ALL, FDW_IMPORT_SCHEMA_LIMIT_TO};
    // SAFETY: the statement's lists hold RangeVar and DefElem nodes.
    let statement = unsafe {
        let node = &*statement;
        let tables = list::items::<pg_sys::RangeVar>(node.table_list).into_iter();
        import::Statement {
            remote_schema: text::from_c(node.remote_schema),
            local_schema: text::from_c(node.local_schema),
            options: catalog::options(node.options),
            list: (node.list_type != FDW_IMPORT_SCHEMA_ALL).then(|| import::List {
                only: node.list_type == FDW_IMPORT_SCHEMA_LIMIT_TO,
                names: tables.map(|table| text::from_c((*table).relname)).collect(),
            }),
        }
    };
    import::import_foreign_schema(server, statement).or_raise();
    null_mut()
}

/// Runs `work` so that whatever it reports, or the error that it returns, comes without the running
/// statement and those that called it, which may hold a password.
pub fn without_statement_text<T>(work: impl FnOnce() -> Result<T>) -> T {
    // SAFETY: both may be null at any time. Whoever catches an error restores the context stack. The
    // statement stays hidden until the next one, so a handler that raises again does not log it.
    unsafe {
        let statement = (&raw mut pg_sys::debug_query_string).replace(null());
        let context = (&raw mut pg_sys::error_context_stack).replace(null_mut());
        let result = work().or_raise();
        pg_sys::debug_query_string = statement;
        pg_sys::error_context_stack = context;
        result
    }
}

/// Runs one utility statement that holds a secret. Hooks and error reports get `shown` as its text.
pub fn run_secret(sql: &str, shown: &str) {
    // SAFETY: the statement is wrapped as the planner wraps one; a length of zero is the whole text.
    unsafe {
        let parsed = list::items::<pg_sys::RawStmt>(pg_sys::pg_parse_query(text::to_c(sql)));
        let mut planned = pg_sys::PlannedStmt {
            type_: pg_sys::NodeTag::T_PlannedStmt,
            commandType: pg_sys::CmdType::CMD_UTILITY,
            utilityStmt: (*parsed[0]).stmt,
            ..Default::default()
        };
        pg_sys::ProcessUtility(
            &mut planned,
            text::to_c(shown),
            false,
            pg_sys::ProcessUtilityContext::PROCESS_UTILITY_QUERY,
            null_mut(),
            null_mut(),
            pg_sys::None_Receiver,
            null_mut(),
        );
        pg_sys::CommandCounterIncrement();
    }
}

/// Runs `work` with the privileges of `role`, as REFRESH MATERIALIZED VIEW runs with the owner's.
pub fn as_role<T>(role: Oid, work: impl FnOnce() -> T) -> T {
    let restricted = pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION;
    // SAFETY: after an error, the abort restores the user and the settings.
    unsafe {
        let (mut caller, mut flags) = (Oid::INVALID, 0);
        pg_sys::GetUserIdAndSecContext(&mut caller, &mut flags);
        pg_sys::SetUserIdAndSecContext(role, flags | restricted as i32);
        let level = pg_sys::NewGUCNestLevel();
        let result = work();
        pg_sys::AtEOXact_GUC(false, level);
        pg_sys::SetUserIdAndSecContext(caller, flags);
        result
    }
}

/// The role of this name. It raises an error if there is none.
pub fn role_named(name: &str) -> Oid {
    // SAFETY: a catalog lookup.
    unsafe { pg_sys::get_role_oid(text::to_c(name), false) }
}

/// Whether `member` has the privileges of `role`, as a superuser has of all.
pub fn has_privileges_of(member: Oid, role: Oid) -> bool {
    // SAFETY: a catalog lookup.
    unsafe { pg_sys::has_privs_of_role(member, role) }
}

/// The options of the mapping made for this very role, or for PUBLIC if it is invalid.
pub fn own_mapping(role: Oid, server: Oid) -> Option<Options> {
    let cache = pg_sys::SysCacheIdentifier::USERMAPPINGUSERSERVER as i32;
    // SAFETY: catalog lookups; the second finds what the first did.
    unsafe {
        pg_sys::SearchSysCacheExists(cache, role.into(), server.into(), 0.into(), 0.into())
            .then(|| catalog::options((*pg_sys::GetUserMapping(role, server)).options))
    }
}

/// A type's name as `format_type` spells it. It raises an error for anything but a type's name.
pub fn canonical_type(name: &str) -> String {
    let (mut oid, mut modifier) = (Oid::INVALID, -1);
    // SAFETY: the default, false or null by version, asks for errors to be raised.
    unsafe {
        pg_sys::parseTypeString(
            text::to_c(name),
            &mut oid,
            &mut modifier,
            Default::default(),
        );
        text::from_c(pg_sys::format_type_with_typemod(oid, modifier))
    }
}
