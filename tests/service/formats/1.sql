-- A job database of format 1. Never edit it: each new format adds a file like this one.
PRAGMA user_version = 1;
CREATE TABLE jobs (
  sequence INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, source TEXT NOT NULL,
  options TEXT NOT NULL, attached INTEGER NOT NULL, created_at INTEGER NOT NULL,
  state TEXT NOT NULL DEFAULT 'queued', crashes INTEGER NOT NULL DEFAULT 0,
  started_at INTEGER NOT NULL DEFAULT 0, finished_at INTEGER NOT NULL DEFAULT 0,
  bytes INTEGER NOT NULL DEFAULT 0, error_code TEXT, error_detail TEXT,
  summary TEXT, file TEXT, publication TEXT, report TEXT);
CREATE INDEX jobs_by_finish ON jobs (finished_at, sequence, bytes);
CREATE TABLE events (name TEXT PRIMARY KEY, job TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO jobs VALUES
  (1, 'aaaaaaaaaaaaaaaaaaaaaaaa', '{"type":"upload"}', '[]', 0, 1700000000000, 'succeeded', 0,
   1700000000001, 1700000000002, 4113, '', '', 'a summary', 'model.onnx', NULL, '{"schema": 1}'),
  (2, 'bbbbbbbbbbbbbbbbbbbbbbbb', '{"type":"upload"}', '["target=cpu"]', 0, 1700000000003, 'queued', 0,
   0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL);
