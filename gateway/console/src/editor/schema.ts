import { useEffect, useRef } from "#libraries";
import type { Table } from "../api/types";
import { useRemote } from "../api/useRemote";
import { path } from "../location";
import { schemaVersion } from "./runs";

function useSchema<T>(route: string) {
  const [remote, version] = [useRemote<T>(route), schemaVersion.value];
  const first = useRef(version);
  useEffect(() => {
    if (version !== first.current) remote.reload();
  }, [version]);
  return remote;
}

export const useDatabases = () => useSchema<string[]>("/databases");

export const useTables = (database: string) => useSchema<Table[]>(path("databases", database, "tables"));
