BEGIN TRANSACTION;
CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        key TEXT UNIQUE,
        schedule TEXT,
        engine TEXT NOT NULL,
        submitted TEXT NOT NULL,
        job TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued',
        attempts INTEGER NOT NULL DEFAULT 0,
        is_cancelling INTEGER NOT NULL DEFAULT 0,
        created REAL NOT NULL,
        not_before REAL NOT NULL DEFAULT 0,
        started REAL,
        finished REAL,
        error TEXT,
        exit_status INTEGER,
        warnings TEXT NOT NULL DEFAULT '[]',
        n_rows INTEGER,
        quality TEXT
    );
INSERT INTO "jobs" VALUES(1,'0881feac945a415489468b2ec6cd262c','cells:1','cells','forest','{"engine": "forest", "input": "rows.zarr", "output": "runs/1"}','{"engine": "forest", "input": "rows.zarr", "output": "runs/1", "date": "2027-01-02"}','succeeded',1,0,1.79889727601185345651e+09,0.0,1.79889727601242184638e+09,1.79889727601270508769e+09,NULL,0,'[]',9,'{"clusters": 2}');
INSERT INTO "jobs" VALUES(2,'98a4027524f44cf4a1977193c568f618','cells:2','cells','forest','{"engine": "forest", "input": "rows.zarr", "output": "runs/2"}','{"engine": "forest", "input": "rows.zarr", "output": "runs/2", "date": "2027-01-02"}','queued',0,0,1.79889727601219272614e+09,0.0,NULL,NULL,NULL,NULL,'[]',NULL,NULL);
CREATE TABLE schedules (name TEXT PRIMARY KEY, since REAL NOT NULL);
INSERT INTO "schedules" VALUES('cells',1.79889727601296353339e+09);
CREATE TABLE summaries (id TEXT PRIMARY KEY, summary TEXT NOT NULL);
INSERT INTO "summaries" VALUES('0881feac945a415489468b2ec6cd262c','{"n_rows": 9, "quality": {"clusters": 2}}');
CREATE INDEX jobs_by_state ON jobs (state, number);
CREATE INDEX jobs_by_schedule ON jobs (schedule, finished);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',2);
COMMIT;
PRAGMA user_version = 1;
