import { Device, OFF, State } from './kernel/protocol';
import { DeviceModel } from './model';
import { NO_DEVICE, size } from './wording';
import { underWay, waiting } from './work';

export interface Choice {
  spec: string;
  name: string;
  detail: string;
  disabled?: boolean;
}

export interface Menu {
  choices: Choice[];
  /** The spec to show as chosen: where the notebook is, or where it is going. */
  shown: string;
}

/** Only a kernel that has loaded devwidget knows its devices. */
const GUESSES = [
  choice('auto', 'the best device present'),
  choice('cpu', 'accelerators hidden'),
  choice('gpu', "this machine's GPU"),
  choice('xla', 'torch_xla'),
  choice('interpreter', 'CPU, op by op'),
];

export function menu({ link, offer }: DeviceModel): Menu {
  const { state } = link;
  const where = state?.status.worker_pid && !state.spec ? 'this worker' : 'the host kernel';
  const choices = [
    { spec: OFF, name: NO_DEVICE, detail: `cells run in ${where}` },
    ...(state ? [...state.devices.map(forDevice), ...otherKernels(state)] : GUESSES),
  ].map(one => ({ ...one }));
  const entryFor = (spec: string, detail: string): Choice => {
    const found = choices.find(one => one.spec === listedAs(spec, state));
    return found ?? choices[choices.push(choice(spec, detail)) - 1]!;
  };

  if (offer) {
    entryFor(offer, 'last used in this notebook');
  }
  let shown = entryFor(state?.spec ?? OFF, 'in use');
  shown.name = state?.spec ?? shown.name;
  if (state?.status.parked) {
    shown.detail = 'parked until the next cell';
  }
  const queued = waiting(link);
  const work = queued ?? underWay(state);
  if (work?.chore) {
    shown.name += ` (${queued ? `${queued.spec} queued` : work.chore.toLowerCase()})`;
  } else if (work) {
    shown = entryFor(work.spec, 'chosen');
    shown.name += ` (${queued ? 'queued' : 'switching'})`;
  }
  return { choices, shown: shown.spec };
}

export function fullLabel({ name, detail }: Choice): string {
  return `${name} — ${detail}`;
}

function choice(spec: string, detail: string): Choice {
  return { spec, name: spec, detail };
}

function forDevice({ spec, name, usable, reason, memory_free: free }: Device): Choice {
  return usable
    ? choice(spec, free === null ? name : `${name}, ${size(free)} free`)
    : { ...choice(spec, `unavailable: ${reason}`), disabled: true };
}

function otherKernels({ kernels, status }: State): Choice[] {
  const others = kernels.map(name =>
    choice(`auto --kernel ${name}`, `the best device of the kernel ${name}`),
  );
  return status.kernel
    ? [...others, choice('cpu --kernel local', "this notebook's own environment")]
    : others;
}

/** The list is that of the worker's own kernel, and its `xla` means `xla:cpu` where there is no TPU. */
function listedAs(spec: string, state: State | null): string {
  const suffix = ` --kernel ${state?.status.kernel}`;
  const local = spec.endsWith(suffix) && !spec.startsWith('auto ') ? spec.slice(0, -suffix.length) : spec;
  return local === 'xla:cpu' && state && !state.devices.some(one => one.spec === 'tpu') ? 'xla' : local;
}
