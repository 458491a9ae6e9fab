import {
  type ComponentChildren,
  DatabaseIcon,
  EyeIcon,
  type LucideIcon,
  PlayIcon,
  PlusIcon,
  RefreshCwIcon,
  TableIcon,
  useState,
} from "#libraries";
import type { Table } from "../api/types";
import type { Remote } from "../api/useRemote";
import { quoteName } from "../sql/quote";
import { IconButton } from "../widgets/Button";
import { matches, Search } from "../widgets/forms";
import { Loaded } from "../widgets/states";
import { insertAtCursor } from "./editor";
import { runScript, schemaVersion } from "./runs";
import { useTables } from "./schema";
import { database } from "./session";

interface BranchProps {
  Icon: LucideIcon;
  name: string;
  opens: boolean;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

/** Its children exist only while it is open, which it is as `opens` says until it is clicked. */
function Branch({ Icon, name, opens, actions, children }: BranchProps) {
  const [chosen, setChosen] = useState<boolean>();
  const isOpen = chosen ?? opens;
  return (
    <li>
      <div class="twig">
        <button class="bare" aria-expanded={isOpen} onClick={() => setChosen(!isOpen)}>
          <Icon />
          <span class="clipped" title={name}>
            {name}
          </span>
        </button>
        {actions}
      </div>
      {isOpen && children}
    </li>
  );
}

const isFound = (table: Table, search: string) =>
  matches(search, table.name, ...table.columns.map(({ name }) => name));

function TableBranch({ table, search }: { table: Table; search: string }) {
  const isNamed = matches(search, table.name);
  const columns = table.columns.filter(({ name }) => isNamed || matches(search, name));
  const sql = quoteName(table.database, table.name);
  const actions = (
    <>
      <IconButton Icon={PlusIcon} label={`Insert ${table.name}`} onClick={() => insertAtCursor(sql)} />
      <IconButton
        Icon={PlayIcon}
        label={`Preview ${table.name}`}
        onClick={() => runScript(`SELECT * FROM ${sql} LIMIT 100`)}
      />
    </>
  );
  return (
    <Branch
      Icon={table.kind === "VIEW" ? EyeIcon : TableIcon}
      name={table.name}
      opens={!isNamed}
      actions={actions}
    >
      <ul>
        {columns.map(({ name, type }) => (
          <li class="twig">
            <button class="bare" title={`${name} ${type}`} onClick={() => insertAtCursor(quoteName(name))}>
              <span class="clipped">{name}</span> <small class="clipped">{type}</small>
            </button>
          </li>
        ))}
      </ul>
    </Branch>
  );
}

function Tables({ database, search }: { database: string; search: string }) {
  return (
    <Loaded remote={useTables(database)}>
      {(tables) => (
        <ul>
          {!tables.some((table) => isFound(table, search)) && (
            <li class="muted">{tables.length ? "No matches" : "No tables"}</li>
          )}
          {tables
            .filter((table) => isFound(table, search))
            .map((table) => (
              <TableBranch key={table.name} table={table} search={search} />
            ))}
        </ul>
      )}
    </Loaded>
  );
}

export function SchemaTree({ databases }: { databases: Remote<string[]> }) {
  const [search, setSearch] = useState("");
  return (
    <aside class="schema" aria-label="Schema">
      <div class="row">
        <Search label="Find a table or column" value={search} onChange={setSearch} />
        <IconButton Icon={RefreshCwIcon} label="Reload the schema" onClick={() => schemaVersion.value++} />
      </div>
      <div class="scrolling">
        <Loaded remote={databases}>
          {(names) => (
            <ul>
              {names.map((name) => (
                <Branch key={name} Icon={DatabaseIcon} name={name} opens={name === database.value}>
                  <Tables database={name} search={search} />
                </Branch>
              ))}
            </ul>
          )}
        </Loaded>
      </div>
    </aside>
  );
}
