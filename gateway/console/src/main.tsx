import { render } from "#libraries";
import { App } from "./App";

render(<App />, document.body);
