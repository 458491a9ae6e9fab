import { remove } from "../api/client";
import type { Engine, Gateway, Me, Operation, Session } from "../api/types";
import { CALM, type Remote, useRemote } from "../api/useRemote";
import { ABSENT, bytes, duration, moment, shortId } from "../format";
import { path } from "../location";
import { DataTable, numberColumn, type TableColumn } from "../widgets/DataTable";
import { Confirmed } from "../widgets/dialogs";
import { Card, Page, Status } from "../widgets/layout";
import { Empty, Loaded } from "../widgets/states";

const PACE = CALM / 2;

interface ListingProps<T> {
  title: string;
  hint?: string;
  remote: Remote<T[]>;
  idOf: (row: T) => string;
  columns: TableColumn<T>[];
}

function Listing<T>({ title, hint, remote, ...table }: ListingProps<T>) {
  return (
    <Card title={title} hint={hint}>
      <Loaded remote={remote}>
        {(rows) => <DataTable {...table} rows={rows} empty={<Empty title={`No ${title.toLowerCase()}`} />} />}
      </Loaded>
    </Card>
  );
}

const idColumn = <T,>(title: string, value: (row: T) => string): TableColumn<T> => ({
  title,
  value,
  cell: (row) => <code title={value(row)}>{shortId(value(row))}</code>,
});

const buttonsColumn = <T,>(cell: TableColumn<T>["cell"]): TableColumn<T> => ({
  title: "",
  kind: "buttons",
  cell,
});

function Gateways() {
  const remote = useRemote<Gateway[]>("/admin/server", PACE);
  const columns: TableColumn<Gateway>[] = [
    idColumn("Gateway", (gateway) => gateway.nodeName),
    {
      title: "State",
      cell: ({ status }) => <Status value={status === "Running" ? "serving" : "draining"} />,
    },
    { title: "Address", value: (gateway) => gateway.instance },
    { title: "Version", value: (gateway) => gateway.attributes.version },
    { title: "Process", value: (gateway) => gateway.attributes.pid },
    buttonsColumn(({ nodeName, instance }) => (
      <Confirmed
        action="Stop"
        question={`Stop the gateway at ${instance}?`}
        consequence="It takes no new sessions, and ends once it has drained. The console cannot start it again, and stops working if this gateway serves it."
        onConfirm={() => remove(path("admin", "server", nodeName)).then(remote.reload)}
      />
    )),
  ];
  return <Listing title="Gateways" remote={remote} columns={columns} idOf={(gateway) => gateway.nodeName} />;
}

function Engines({ me }: { me: Me }) {
  const remote = useRemote<Engine[]>("/admin/engine?all=true", PACE);
  const stop = (id: string, kill: boolean) => () =>
    remove(`${path("admin", "engine", id)}?kill=${kill}`).then(remote.reload);
  const columns: TableColumn<Engine>[] = [
    idColumn("Engine", (engine) => engine.id),
    { title: "State", value: (engine) => engine.state, cell: ({ state }) => <Status value={state} /> },
    { title: "Owner", value: (engine) => engine.user },
    { title: "Sharing", value: ({ sharelevel, subdomain }) => `${sharelevel.toLowerCase()}, ${subdomain}` },
    { title: "Address", value: (engine) => engine.instance },
    numberColumn("Sessions", (engine) => engine.sessions),
    numberColumn("Running", (engine) => engine.runningStatements),
    {
      title: "Memory",
      kind: "number",
      value: (engine) => engine.memory,
      cell: ({ memory, memoryLimit }) =>
        memory === null ? ABSENT : `${bytes(memory)} of ${bytes(memoryLimit)}`,
    },
    buttonsColumn(({ id }) => (
      <>
        <Confirmed
          action="Stop"
          question={`Stop the engine ${shortId(id)}?`}
          consequence="It takes no new sessions, and ends when its own have closed. The next login gets a new one."
          onConfirm={stop(id, false)}
        />
        <Confirmed
          action="Kill"
          question={`Kill the engine ${shortId(id)}?`}
          consequence="It ends at once. Its sessions are lost, and their running statements fail."
          onConfirm={stop(id, true)}
        />
      </>
    )),
  ];
  return (
    <Listing
      title="Engines"
      hint={me.isAdministrator ? undefined : "Those that are yours alone"}
      remote={remote}
      columns={columns}
      idOf={(engine) => engine.id}
    />
  );
}

function Sessions({ me }: { me: Me }) {
  const route = me.isAdministrator ? "/admin/sessions" : "/sessions";
  const remote = useRemote<Session[]>(route, PACE);
  const columns: TableColumn<Session>[] = [
    { title: "User", value: (session) => session.user },
    { title: "Client", value: ({ front, sessionName, ipAddr }) => `${sessionName || front} at ${ipAddr}` },
    { title: "Database", value: (session) => session.database },
    idColumn("Engine", (session) => session.engineId),
    numberColumn("Opened", (session) => session.createTime, moment),
    numberColumn("Idle", (session) => session.idleTime, duration),
    numberColumn("Statements", (session) => session.totalOperations),
    numberColumn("Running", (session) => session.runningOperations),
    buttonsColumn(({ identifier, user }) => (
      <Confirmed
        action="Kill"
        question={`Kill this session of ${user}?`}
        consequence="Its running statements are canceled, and its settings are lost."
        onConfirm={() => remove(`${route}/${identifier}`).then(remote.reload)}
      />
    )),
  ];
  return (
    <Listing
      title="Sessions"
      hint={me.isAdministrator ? undefined : "Yours, from all clients"}
      remote={remote}
      columns={columns}
      idOf={(session) => session.identifier}
    />
  );
}

function RunningStatements() {
  const remote = useRemote<Operation[]>("/admin/operations", PACE);
  const columns: TableColumn<Operation>[] = [
    { title: "User", value: (operation) => operation.sessionUser },
    { title: "Statement", kind: "wide", cell: ({ statement }) => <code title={statement}>{statement}</code> },
    numberColumn("Started", (operation) => operation.startTime, moment),
    buttonsColumn(({ identifier, sessionUser }) => (
      <Confirmed
        action="Kill"
        question={`Kill this statement of ${sessionUser}?`}
        consequence="It is canceled. Its session stays open."
        onConfirm={() => remove(`/admin/operations/${identifier}`).then(remote.reload)}
      />
    )),
  ];
  const value = remote.value?.filter(({ completeTime }) => completeTime === 0);
  return (
    <Listing
      title="Running statements"
      remote={{ ...remote, value }}
      columns={columns}
      idOf={(operation) => operation.identifier}
    />
  );
}

export function DeploymentPage({ me }: { me: Me }) {
  return (
    <Page title="Deployment">
      {me.isAdministrator && <Gateways />}
      <Engines me={me} />
      <Sessions me={me} />
      {me.isAdministrator && <RunningStatements />}
    </Page>
  );
}
