import { Link } from './kernel/link';
import { Memory, OFF, Status } from './kernel/protocol';
import { underWay } from './work';

export const NO_DEVICE = 'No device';
export const PARKED = 'Parked: the worker has stopped. The next cell brings it back, with the variables';

const NAMES_SHOWN = 4;

export function size(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

export function memoryInUse({ used, total, of }: Memory): string {
  return `${size(used)} of ${size(total)} ${of}`;
}

/** What is under way, if anything is. */
export function activity({ state, queued, loading, isBehindCells }: Link): string | null {
  const work = underWay(state);
  if (work) {
    return `${work.chore ?? `Switching to ${destination(work.spec)}`}: ${work.step}…`;
  }
  if (queued) {
    return `Queued: ${destination(queued)}${isBehindCells ? ', after the cells that are queued' : ''}`;
  }
  return loading ? 'Loading devwidget…' : null;
}

export function some(names: string[]): string {
  const more = names.length > NAMES_SHOWN ? ` and ${names.length - NAMES_SHOWN} more` : '';
  return names.slice(0, NAMES_SHOWN).join(', ') + more;
}

/** Lines about the checkpoint and about parking. */
export function storageLines(status: Status): string[] {
  const { checkpoint: last, why_no_checkpoint: whyNone, idle_seconds: idle } = status;
  const lines = [];
  if (last) {
    const age = duration(Math.floor(Date.now() / 1000 - last.time));
    const without = last.without.length ? `, without ${some(last.without)}` : '';
    lines.push(`Checkpoint: written ${age} ago, after cell ${last.cell} (${size(last.size)})${without}`);
  }
  if (whyNone) {
    lines.push(`No ${last ? 'newer ' : ''}checkpoint: ${whyNone}`);
  }
  if (idle) {
    lines.push(`Parks after ${duration(idle)} without a cell`);
  }
  if (status.why_not_parked) {
    lines.push(`Not parked: ${status.why_not_parked}`);
  }
  return lines;
}

/** Never negative, though the kernel's clock may be ahead of the browser's. */
function duration(seconds: number): string {
  const [unit, length] =
    seconds >= 2 * 86400
      ? ['days', 86400]
      : seconds >= 3600
        ? ['h', 3600]
        : seconds >= 60
          ? ['min', 60]
          : ['s', 1];
  const count = Math.max(seconds, 0) / length;
  return `${Number(count.toFixed(count < 10 ? 1 : 0))} ${unit}`;
}

function destination(spec: string): string {
  return spec === OFF ? 'the host kernel' : spec;
}
