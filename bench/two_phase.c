/* Transfers between two MariaDB servers by two-phase commit, with each decision recorded in PostgreSQL.
 * It is the peer of pgbench on vdb, so it is in C too, with a thread for each client.
 *
 * Usage: two_phase CLIENTS TRANSFERS ACCOUNTS POSTGRES_CONNINFO USER PASSWORD PORT DATABASE PORT DATABASE
 */
#include <libpq-fe.h>
#include <mysql.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

static char **arguments;

static void fail(const char *message) {
    fprintf(stderr, "two_phase: %s\n", message);
    exit(1);
}

/* Sends statements in one request, and reads all their answers. */
static void run(MYSQL *bank, const char *format, ...) {
    char sql[256];
    va_list values;
    va_start(values, format);
    vsnprintf(sql, sizeof sql, format, values);
    va_end(values);
    int status = mysql_query(bank, sql) != 0;
    while (status == 0) status = mysql_next_result(bank);
    if (status > 0) fail(mysql_error(bank));
}

static void check(PGconn *record, PGresult *result) {
    if (PQresultStatus(result) != PGRES_COMMAND_OK) fail(PQerrorMessage(record));
    PQclear(result);
}

static void *client(void *unused) {
    PGconn *record = PQconnectdb(arguments[4]);
    check(record, PQprepare(record, "decide", "INSERT INTO decision VALUES ($1)", 1, NULL));
    MYSQL *banks[2];
    for (int at = 0; at < 2; at++) {
        banks[at] = mysql_init(NULL);
        if (!mysql_real_connect(banks[at], "127.0.0.1", arguments[5], arguments[6], arguments[8 + 2 * at],
                                atoi(arguments[7 + 2 * at]), NULL, CLIENT_MULTI_STATEMENTS))
            fail(mysql_error(banks[at]));
    }
    for (int left = atoi(arguments[2]); left > 0; left--) {
        unsigned long long drawn[3];
        if (getrandom(drawn, sizeof drawn, 0) != sizeof drawn) fail("no random bytes");
        char txn[33];
        snprintf(txn, sizeof txn, "%016llx%016llx", drawn[0], drawn[1]);
        int id = 1 + drawn[2] % atoi(arguments[3]);
        for (int at = 0; at < 2; at++)
            run(banks[at], "XA START '%s', '%d'; UPDATE account SET balance = balance + %d WHERE id = %d", txn, at,
                at ? 1 : -1, id);
        for (int at = 0; at < 2; at++) run(banks[at], "XA END '%s', '%d'; XA PREPARE '%s', '%d'", txn, at, txn, at);
        check(record, PQexecPrepared(record, "decide", 1, (const char *[]){txn}, NULL, NULL, 0));
        for (int at = 0; at < 2; at++) run(banks[at], "XA COMMIT '%s', '%d'", txn, at);
    }
    for (int at = 0; at < 2; at++) mysql_close(banks[at]);
    PQfinish(record);
    return unused;
}

int main(int count, char **given) {
    if (count != 11) fail("wrong number of arguments");
    arguments = given;
    if (mysql_library_init(0, NULL, NULL)) fail("no client library");
    int clients = atoi(arguments[1]);
    pthread_t threads[clients];
    for (int at = 0; at < clients; at++)
        if (pthread_create(&threads[at], NULL, client, NULL)) fail("no thread");
    for (int at = 0; at < clients; at++) pthread_join(threads[at], NULL);
    return 0;
}
