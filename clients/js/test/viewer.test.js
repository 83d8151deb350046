// The viewer, used as an editor and an operator would. The parts share one browser.
import "./viewer/pictures.js";
import "./viewer/editing.js";
import "./viewer/saving.js";
import "./viewer/accounts.js";
import "./viewer/changes.js";
import "./viewer/finding.js";
import { runAll } from "./viewer/harness.js";

runAll();
