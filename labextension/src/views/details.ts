import { NotebookPanel } from '@jupyterlab/notebook';
import { Widget } from '@lumino/widgets';

import { Framework, State } from '../kernel/protocol';
import { DeviceModel } from '../model';
import { goTo } from '../navigation';
import { activity, storageLines, memoryInUse, NO_DEVICE, some } from '../wording';
import { canPark } from '../work';
import { button, element, fill, setText } from './dom';
import { frozenIcon, glyph } from './icons';

const STATES = {
  absent: 'not installed',
  unloaded: 'not imported',
  imported: 'imported, not frozen',
  frozen: 'frozen',
  failed: 'failed',
};
const TICK_MS = 1000;

/** What each framework runs on, what froze it, and how the variables are kept. */
export class Details extends Widget {
  /** Called when a button has done its work, so that whatever holds this widget can close. */
  onDone: () => void = () => undefined;
  private readonly _memory = element('p', 'devwidget-memory');
  private readonly _keeping = element('p', 'devwidget-storageLines');
  /** The checkpoint grows older with no word from the kernel. */
  private readonly _clock = setInterval(() => this._drawKeeping(), TICK_MS);
  private _drawn = '';

  constructor(
    private readonly _panel: NotebookPanel,
    private readonly _model: DeviceModel,
  ) {
    super();
    this.addClass('devwidget-details');
    this.node.tabIndex = -1;
    this.node.setAttribute('role', 'group');
    this.node.setAttribute('aria-label', 'Device details');
    _model.changed.connect(this._draw, this);
    _model.link.send({ action: 'refresh' });
    this._draw();
  }

  override dispose(): void {
    clearInterval(this._clock);
    super.dispose();
  }

  private _draw(): void {
    const { link } = this._model;
    const { state } = link;
    if (!state) {
      this._drawn = '';
      const absent =
        link.whyAbsent ?? 'This kernel has not loaded devwidget. Choose a device in the toolbar.';
      fill(
        this.node,
        element('p', '', link.isAbsent ? absent : 'The device is unknown until the kernel answers.'),
      );
      return;
    }
    this._drawKeeping();
    this._memory.hidden = !state.memory;
    if (state.memory) {
      const meter = Object.assign(element('progress', ''), {
        max: state.memory.total,
        value: state.memory.used,
      });
      meter.setAttribute('aria-label', 'Memory in use');
      fill(this._memory, meter, memoryInUse(state.memory));
    }
    // The memory changes often, and drawing the rest again would take the focus from its buttons.
    const news = activity(link) ?? state.summary;
    const drawn = JSON.stringify([state.status, state.spec, news]);
    if (drawn !== this._drawn) {
      this._drawn = drawn;
      this._drawState(state, news);
    }
  }

  private _drawKeeping(): void {
    const status = this._model.link.state?.status;
    const lines = status ? storageLines(status) : [];
    this._keeping.hidden = !lines.length;
    setText(this._keeping, lines.join('\n'));
  }

  private _drawState(state: State, news: string | null): void {
    const { status, spec } = state;
    const { link } = this._model;
    const late = Object.entries(status.pending).map(([name, value]) =>
      value === null ? `${name} unset` : `${name}=${value}`,
    );
    const otherwise = status.parked ? 'parked until the next cell' : spec ? 'no worker' : 'host kernel';
    const process = status.worker_pid ? `worker ${status.worker_pid}` : otherwise;
    const titles = ['Framework', 'State', 'Runs on', 'Frozen by'].map(title => element('th', '', title));
    const rows = Object.entries(status.frameworks).map(([name, one]) => this._row(name, one));
    fill(
      this.node,
      element('h3', '', spec ?? NO_DEVICE, element('span', 'devwidget-muted', process)),
      element('table', '', element('thead', '', element('tr', '', ...titles)), element('tbody', '', ...rows)),
      this._memory,
      status.memory_policy && element('p', '', status.memory_policy),
      status.held_by_host && element('p', '', status.held_by_host),
      status.bridging && element('p', '', 'Bridging is on: CPU and device tensors work together.'),
      late.length > 0 && element('p', '', `Came too late: ${late.join(', ')}`),
      this._keeping,
      news && element('p', 'devwidget-muted', news),
      element(
        'div',
        'devwidget-actions',
        late.length > 0 && this._button('Apply and keep variables', () => link.move({ action: 'apply' })),
        status.parked
          ? this._button('Wake', () => link.send({ action: 'wake' }))
          : spec && this._button('Restart worker', () => link.move({ action: 'restart' })),
        canPark(state) && this._button('Park', () => link.move({ action: 'park' })),
      ),
    );
  }

  private _row(name: string, framework: Framework): HTMLElement {
    const { state, devices = [], frozen_by: position, source, note } = framework;
    const cause = position
      ? this._button(
          `cell ${position.cell}, line ${position.line}`,
          () => goTo(this._panel, framework),
          'devwidget-link',
        )
      : state === 'frozen' && 'code outside the cells seen';
    return element(
      'tr',
      state === 'absent' ? 'devwidget-muted' : '',
      element('td', '', name),
      element(
        'td',
        '',
        state === 'frozen' ? element('span', 'devwidget-frozen', glyph(frozenIcon), state) : STATES[state],
      ),
      element('td', '', some(devices)),
      element('td', '', cause, source && element('code', '', source), note && element('div', '', note)),
    );
  }

  private _button(label: string, act: () => unknown, className?: string): HTMLElement {
    const closeThenAct = (): void => {
      this.onDone();
      act();
    };
    return button(label, closeThenAct, className);
  }
}
