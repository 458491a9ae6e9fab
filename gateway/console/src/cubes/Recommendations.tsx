import { SparklesIcon } from "#libraries";
import { runSql } from "../api/client";
import { useLoaded } from "../api/useRemote";
import { OpenInEditor } from "../editor/OpenInEditor";
import { bytes, counted } from "../format";
import { go } from "../location";
import { Button } from "../widgets/Button";
import { Code } from "../widgets/Code";
import { Card } from "../widgets/layout";
import { Empty, Loaded } from "../widgets/states";

async function recommend(signal: AbortSignal) {
  const { rows } = await runSql({ sql: "RECOMMEND CUBES" }, signal);
  return rows.map(([name, queries, size, sql]) => ({
    name: name ?? "",
    queries: Number(queries),
    size: Number(size),
    sql: sql ?? "",
  }));
}

/** The name comes as SQL, quoted where it needs to be. */
async function apply(name: string, sql: string) {
  await runSql({ sql });
  const { rows } = await runSql({ sql: `BUILD CUBE ${name} ASYNC` });
  go("jobs", rows[0]?.[0] ?? "");
}

export function Recommendations() {
  const remote = useLoaded("recommendations", recommend);
  return (
    <Card
      title="Recommendations"
      hint="Cubes for the queries that went to the source"
      actions={<button onClick={remote.reload}>Look again</button>}
    >
      <Loaded remote={remote}>
        {(cubes) =>
          cubes.length ? (
            cubes.map(({ name, queries, size, sql }) => (
              <article class="stack" key={name}>
                <div class="row">
                  <p class="grow">
                    <strong>{name}</strong> would have answered {counted(queries, "query", "queries")}, in
                    about {bytes(size)}
                  </p>
                  <OpenInEditor sql={sql} />
                  <Button class="primary" onClick={() => apply(name, sql)}>
                    Create and build
                  </Button>
                </div>
                <Code sql={sql} />
              </article>
            ))
          ) : (
            <Empty Icon={SparklesIcon} title="Nothing to recommend">
              Run some aggregates that no cube answers, and look again.
            </Empty>
          )
        }
      </Loaded>
    </Card>
  );
}
