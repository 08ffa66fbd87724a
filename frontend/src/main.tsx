import "@fontsource-variable/inter/wght.css";
import "@fontsource-variable/jetbrains-mono/wght.css";
import "./ui/theme.css";
import "./ui/ui.css";
import { render } from "preact";
import { App } from "./shell/App";

render(<App />, document.getElementById("app") as HTMLElement);
