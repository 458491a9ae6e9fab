// The parts of /api/v1/openapi.json that the console reads. Times are milliseconds since 1970.

export interface Me {
  user: string;
  isAdministrator: boolean;
}
export interface Column {
  name: string;
  type: string;
}
export interface Table {
  database: string;
  name: string;
  kind: string;
  comment: string;
  columns: Column[];
}

export interface Route {
  kind: "cube" | "hybrid" | "source" | "cache";
  readsSource: boolean;
  cuboids: { cube: string; cuboid: string; rows: number }[];
  reasons: string[];
  advice: string[];
}

export type Row = (string | null)[];

export interface SqlResult {
  id: string;
  database: string | null;
  route: Route | null;
  warnings: string[];
  affectedRows: number | null;
  columns: Column[];
  rows: Row[];
  truncated: boolean;
  milliseconds: number;
}

export interface Query {
  id: string;
  user: string;
  statement: string;
  started: number;
  milliseconds: number;
  state: string;
  rows: number | null;
  error: string | null;
  route: Route;
}

export interface Span {
  start: number | null;
  end: number | null;
}
export interface CubeName {
  database: string;
  name: string;
}

export interface Cube extends CubeName {
  owner: string;
  status: string;
  reason: string | null;
  bytes: number;
  cuboidCount: number;
  statement: string;
  tables: CubeTable[];
  dimensions: { name: string; sql: string; table: number | null }[];
  measures: { name: string; sql: string }[];
  partitioning: { column: string; every: string } | null;
  segments: {
    status: string;
    reason: string | null;
    range: Span;
    rows: number | null;
    bytes: number | null;
    built: number;
    job: string;
  }[];
  holes: { range: Span; rows: number }[];
  newFiles: number;
  isOnStream: boolean;
  windows: { range: Span; state: string; rows: number; bytes: number }[];
}

export interface CubeTable {
  database: string;
  name: string;
  alias: string;
  join: { kind: string; parents: number[]; keys: { foreign: string; own: string }[] } | null;
}

export interface Cuboid {
  name: string;
  dimensions: string[];
  isTableIndex: boolean;
  rows: number | null;
  bytes: number | null;
  hits: number | null;
}

export interface Job {
  id: string;
  database: string;
  cube: string;
  kind: string;
  state: string;
  step: string | null;
  progress: number;
  range: Span;
  priority: number;
  submitter: string;
  submitted: number;
  started: number | null;
  ended: number | null;
  attempts: number;
  error: string | null;
  log: string | null;
}

export interface Gateway {
  nodeName: string;
  instance: string;
  status: string;
  attributes: { version: string; pid: string };
}

export interface Engine {
  id: string;
  user: string;
  sharelevel: string;
  subdomain: string;
  instance: string;
  pid: number;
  state: string;
  sessions: number | null;
  runningStatements: number | null;
  memory: number | null;
  memoryLimit: number | null;
}

export interface Session {
  identifier: string;
  user: string;
  front: string;
  ipAddr: string;
  database: string;
  engineId: string;
  sessionName: string;
  createTime: number;
  idleTime: number;
  totalOperations: number;
  runningOperations: number;
}

export interface Operation {
  identifier: string;
  statement: string;
  startTime: number;
  /** 0 until its last row is computed. */
  completeTime: number;
  sessionUser: string;
}
