/* Run:   sqlite ROWS
 * Fills, indexes, joins and sorts that many rows, in a database in memory. */
#include <stdio.h>
typedef struct sqlite3 sqlite3;
int sqlite3_open(const char *, sqlite3 **);
int sqlite3_exec(sqlite3 *, const char *, void *, void *, char **);
char *sqlite3_mprintf(const char *, ...);

static const char WORK[] =
    "create table item(id integer primary key, kind int, name text, price real);"
    "with recursive n(i) as (values(1) union all select i + 1 from n where i < %s)"
    "  insert into item select i, i * 7919 %% 1009, printf('item %%x', i * 40503), i / 7.0 from n;"
    "create index by_kind on item(kind, price);"
    "create index by_name on item(name);"
    "select kind, count(*), avg(price), max(name) from item group by kind order by 3;"
    "select count(*) from item a join item b on b.id = a.kind where a.name like '%%a%%';"
    "select id, sum(price) over (partition by kind order by id) from item;"
    "select json_extract(json_object('n', upper(name)), '$.n') from item order by 1;"
    "update item set price = price * 2, name = name || '!' where kind %% 3 = 0;"
    "delete from item where kind %% 5 = 0;";

int main(int argc, char **argv) {
  sqlite3 *database;
  char *error = "cannot open";
  if (sqlite3_open(":memory:", &database) ||
      sqlite3_exec(database, sqlite3_mprintf(WORK, argv[1]), 0, 0, &error))
    return fprintf(stderr, "%s\n", error);
  return 0;
}
