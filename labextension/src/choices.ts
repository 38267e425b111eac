import { Entry, OFF, STAY } from './kernel/protocol';
import { DeviceModel } from './model';
import { NO_DEVICE } from './wording';
import { underWay, waiting } from './work';

/** Only a kernel that has loaded devwidget knows its devices. */
const GUESSES: Entry[] = Object.entries({
  [OFF]: 'cells run in the host kernel',
  auto: 'the best device present',
  cpu: 'accelerators hidden',
  gpu: 'a GPU, if this machine has one',
  xla: 'torch_xla, if it is installed',
  interpreter: 'CPU, op by op',
}).map(([spec, detail]) => ({ spec, detail, usable: true, section: null }));

export function entries({ link: { state } }: DeviceModel): Entry[] {
  return state?.menu.entries ?? GUESSES;
}

/** The spec of the entry that the notebook is on. Null while that is not known. */
export function current({ link: { state } }: DeviceModel): string | null {
  return state && state.menu.current;
}

/** Where the notebook is, or where it is going. */
export function shown(model: DeviceModel): string {
  const { link } = model;
  const spec = current(model);
  const unknown = link.kernelKind === 'none' ? 'No kernel' : link.isAbsent ? 'Not watched' : 'Unknown';
  const name = spec ? nameOf(spec) : unknown;
  const queued = waiting(link);
  const work = queued ?? underWay(link.state);
  if (work?.chore) {
    return `${name} (${queued ? `${queued.spec} queued` : work.chore.toLowerCase()})`;
  }
  return work ? `${nameOf(work.spec)} (${queued ? 'queued' : 'switching'})` : name;
}

export function fullLabel({ spec, detail }: Entry): string {
  return `${nameOf(spec)} — ${detail}`;
}

function nameOf(spec: string): string {
  return [OFF, STAY].includes(spec) ? NO_DEVICE : spec;
}
