import {
  BoxesIcon,
  BoxIcon,
  HammerIcon,
  HistoryIcon,
  LogOutIcon,
  MoonIcon,
  ServerIcon,
  SquareTerminalIcon,
  SunIcon,
  useEffect,
  useRef,
} from "#libraries";
import { token } from "./api/client";
import type { Me } from "./api/types";
import { useRemote } from "./api/useRemote";
import { CubePage } from "./cubes/CubePage";
import { CubesPage } from "./cubes/CubesPage";
import { NewCubePage } from "./cubes/NewCubePage";
import { DeploymentPage } from "./deployment/DeploymentPage";
import { EditorPage } from "./editor/EditorPage";
import { clearEditor } from "./editor/editor";
import { closeSession } from "./editor/session";
import { HistoryPage } from "./history/HistoryPage";
import { JobPage } from "./jobs/JobPage";
import { JobsPage } from "./jobs/JobsPage";
import { go, link, place } from "./location";
import { Login } from "./Login";
import { isDark, toggleTheme } from "./theme";
import { IconButton } from "./widgets/Button";
import { Empty, Loaded } from "./widgets/states";
import { Toasts } from "./widgets/toasts";

const SECTIONS = [
  { name: "editor", title: "Editor", Icon: SquareTerminalIcon },
  { name: "cubes", title: "Cubes", Icon: BoxesIcon },
  { name: "jobs", title: "Jobs", Icon: HammerIcon },
  { name: "history", title: "History", Icon: HistoryIcon },
  { name: "deployment", title: "Deployment", Icon: ServerIcon },
];

addEventListener("keydown", (event) => {
  const section = SECTIONS.find((_, at) => event.code === `Digit${at + 1}`);
  if (section && event.altKey && event.shiftKey && !event.ctrlKey) {
    event.preventDefault();
    go(section.name);
  }
});

const currentSection = () => place.value[0] || "editor";

function CurrentPage({ me }: { me: Me }) {
  const [, first, second] = place.value;
  switch (currentSection()) {
    case "editor":
      return <EditorPage />;
    case "cubes":
      if (first && second) return <CubePage database={first} name={second} />;
      return first === "new" ? <NewCubePage /> : <CubesPage />;
    case "jobs":
      return first ? <JobPage id={first} /> : <JobsPage />;
    case "history":
      return <HistoryPage />;
    case "deployment":
      return <DeploymentPage me={me} />;
    default:
      return <Empty title="There is no such page" />;
  }
}

function logOut() {
  closeSession();
  clearEditor();
  token.value = "";
}

function Shell({ me }: { me: Me }) {
  const [main, address] = [useRef<HTMLElement>(null), link(...place.value)];
  useEffect(() => {
    document.title = `${SECTIONS.find(({ name }) => name === currentSection())?.title ?? "Console"} · Cubegate`;
    if (!main.current?.contains(document.activeElement)) main.current?.focus();
  }, [address]);
  return (
    <div class="shell">
      <header>
        <span class="brand">
          <BoxIcon />
          <span>Cubegate</span>
        </span>
        <nav>
          {SECTIONS.map(({ name, title, Icon }, at) => (
            <a
              href={link(name)}
              aria-current={name === currentSection() ? "page" : undefined}
              aria-label={title}
              title={`${title} (Alt+Shift+${at + 1})`}
            >
              <Icon />
              <span>{title}</span>
            </a>
          ))}
        </nav>
        <span class="user clipped" title={me.isAdministrator ? "Administrator" : undefined}>
          {me.user}
        </span>
        <IconButton
          Icon={isDark.value ? SunIcon : MoonIcon}
          label="Switch between light and dark"
          onClick={toggleTheme}
        />
        <IconButton Icon={LogOutIcon} label="Log out" onClick={logOut} />
      </header>
      <main key={address} ref={main} tabIndex={-1}>
        <CurrentPage me={me} />
      </main>
    </div>
  );
}

function LoggedIn() {
  return <Loaded remote={useRemote<Me>("/me")}>{(me) => <Shell me={me} />}</Loaded>;
}

export function App() {
  return (
    <>
      {token.value ? <LoggedIn /> : <Login />}
      <Toasts />
    </>
  );
}
