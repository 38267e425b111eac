import { INotebookModel } from '@jupyterlab/notebook';
import { JSONExt } from '@lumino/coreutils';

import { Settings, State } from './kernel/protocol';

const KEY = 'devwidget';
const FORMAT = 1;
const SPEC = /^(?!(?:off|restart|apply)\b)\w[\w:,./-]{0,119}( --count \d{1,3})?( --kernel \w[\w.-]{0,49})?$/i;
const FLAGS: unknown[] = ['--default-device', '--strict'];

/** Where a notebook was. Without a spec, that is a worker that had settings but no chosen device. */
export type Remembered = { spec?: string; flags?: string[]; settings?: Settings };

export function toRemember({ spec, remember }: State): Remembered | null {
  const { flags = [], settings = {} } = remember ?? {};
  const hasSettings = Object.keys(settings).length > 0;
  return fit({ ...(spec && { spec }), ...(flags.length > 0 && { flags }), ...(hasSettings && { settings }) });
}

export function stored(notebook: INotebookModel): Remembered | null {
  const { version, ...rest } = Object(notebook.getMetadata(KEY)) as Record<string, unknown>;
  return version === FORMAT ? fit(rest) : null;
}

export function store(notebook: INotebookModel, place: Remembered | null): void {
  if (notebook.readOnly || isSame(place, stored(notebook))) {
    return;
  }
  if (place) {
    notebook.setMetadata(KEY, { version: FORMAT, ...place });
  } else {
    notebook.deleteMetadata(KEY);
  }
}

export function isSame(one: Remembered | null, other: Remembered | null): boolean {
  return JSONExt.deepEqual(one, other);
}

/** A notebook may come from anyone, so any other shape counts as nothing. The kernel judges the settings. */
function fit(place: Record<string, unknown>): Remembered | null {
  const { spec, flags = [], settings = {} } = place;
  const values = Object.values(Object(settings) as object);
  const isFit =
    (spec === undefined ? values.length > 0 : typeof spec === 'string' && SPEC.test(spec)) &&
    Array.isArray(flags) &&
    flags.every(one => FLAGS.includes(one)) &&
    Object.prototype.toString.call(settings) === '[object Object]' &&
    values.every(one => typeof one === 'string');
  return isFit ? place : null;
}
